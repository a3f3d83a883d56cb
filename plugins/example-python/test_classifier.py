import unittest

from classifier import classify
from nixie import Failure, FakeMessage


def class_of(error_type, message):
    verdict = classify(FakeMessage(b"{}"), Failure(error_type, message), {})
    return verdict and verdict.class_


class ClassifierTest(unittest.TestCase):
    def test_a_duplicate_is_harmless(self):
        self.assertEqual(class_of("http.409", "loan exists"), "harmless")

    def test_only_a_missing_member_is_worth_a_retry(self):
        self.assertEqual(class_of("http.404", "member not found"), "transient")
        self.assertIsNone(class_of("http.404", "book not found"))
