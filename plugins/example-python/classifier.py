from nixie import Failure, Message, Settings, Verdict


def classify(message: Message, failure: Failure, settings: Settings) -> Verdict | None:
    """Would the same input give another result next time? None leaves it to the hint."""
    # The work was done before.
    if failure.error_type == "http.409":
        return Verdict("harmless")
    # A new member may not have reached the service yet.
    if failure.error_type == "http.404" and "member" in failure.message:
        return Verdict("transient", retry_after_ms=300_000)
    return None
