import unittest

from nixie import Failure, FakeMessage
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
