import unittest

from nixie import Failure, FakeMessage, fake_service, http
from processor import process


class ProcessorTest(unittest.TestCase):
    def test_a_loan_is_forwarded(self):
        message = FakeMessage(b'{"copies": 1}')
        process(message, {"output": "valid"})
        self.assertEqual(message.sent[0].output, "valid")

    def test_an_empty_loan_is_rejected(self):
        with self.assertRaises(Failure) as raised:
            process(FakeMessage(b'{"copies": 0}'), {})
        self.assertEqual(raised.exception.hint, "rejected")

    def test_a_service_that_is_down_is_no_fault_of_the_loan(self):
        requests = fake_service(lambda _: http.Response(503, "busy"))
        loan = b'{"id":9007199254740993123,"copies":1}'
        with self.assertRaises(Failure) as raised:
            process(FakeMessage(loan), {"url": "http://library/loans"})
        self.assertEqual(raised.exception.hint, "transient")
        self.assertEqual(requests[0].body, loan)
