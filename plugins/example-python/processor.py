from nixie import Failure, Message, Settings, http, read_json, to_json


def process(message: Message, settings: Settings) -> None:
    """Does the work for one record. It may be called again for the same one."""
    loan = read_json(message)  # a `corrupt` failure if it is not JSON
    if not isinstance(loan, dict) or not isinstance(loan.get("copies"), int):
        raise Failure("DESERIALIZE", "`copies` is not a number", "corrupt")
    if loan["copies"] < 1:
        raise Failure("loan.empty", "a loan needs a copy", "rejected")
    if "url" in settings:
        # If the service fails, this raises a `Failure` with the right hint.
        response = http.post(settings["url"], json=loan)
        receipt = {"loan": loan.get("id"), "status": response.status}
        message.emit("receipts", message.key(), to_json(receipt), [])
    # One of the route's `outputs`, for the valid loans.
    if "output" in settings:
        message.forward(settings["output"])
