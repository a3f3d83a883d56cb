"""Writes and reads a loan with Confluent's own serializers.

peer.py URL TOPIC avro|protobuf write COPIES: prints the key and the value in hex.
peer.py URL TOPIC avro|protobuf read HEX: prints the value's fields, each as Python shows it.
"""

import importlib
import json
import sys
import tempfile
from decimal import Decimal
from pathlib import Path

from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.protobuf import (
    ProtobufDeserializer,
    ProtobufSerializer,
)
from confluent_kafka.serialization import SerializationContext
from google.protobuf.unknown_fields import UnknownFieldSet
from grpc_tools import protoc

ID = 9007199254740993
# Field 99, which the schema does not have, with the number 7.
UNKNOWN_FIELD = b"\x98\x06\x07"


def record(name, /, **fields):
    fields = [{"name": name, "type": of} for name, of in fields.items()]
    return {"type": "record", "name": name, "namespace": "library", "fields": fields}


def write_avro(registry, context, copies):
    member = Schema(json.dumps(record("Member", name="string")), "AVRO")
    subject = f"{context.topic}/member"
    registry.register_schema(subject, member)
    loan = record(
        "Loan",
        id="long",
        copies="int",
        member="library.Member",
        rating="double",
        scan="bytes",
        fee={"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 2},
        shelf=["null", "int", "long"],
    )
    references = [SchemaReference("library.Member", subject, 1)]
    serialize = AvroSerializer(registry, Schema(json.dumps(loan), "AVRO", references))
    value = {
        "id": ID,
        "copies": copies,
        "member": {"name": "Åsa"},
        "rating": float("nan"),
        "scan": b"\x00\xff",
        "fee": Decimal("12345678901234567890.10"),
        "shelf": ("long", 7),
    }
    return serialize(value, context)


def read_avro(registry, context, value):
    return AvroDeserializer(registry)(value, context)


def loan_class():
    with tempfile.TemporaryDirectory() as folder:
        imports = [Path(__file__).parent, Path(protoc.__file__).parent / "_proto"]
        flags = [f"-I{path}" for path in imports] + [f"--python_out={folder}"]
        assert protoc.main(["protoc", *flags, "loan.proto", "member.proto"]) == 0
        sys.path.append(folder)
        return importlib.import_module("loan_pb2").Events.Loan


def write_protobuf(registry, context, copies):
    loan = loan_class()(id=ID, copies=copies, rating=float("nan"), scan=b"\x00\xff")
    loan.member.name = "Åsa"
    loan.member.card = 2**64 - 1
    loan.due.FromJsonString("2026-03-01T14:00:00.5Z")
    loan.fees["late"] = -ID
    loan.MergeFromString(UNKNOWN_FIELD)
    loan.member.MergeFromString(UNKNOWN_FIELD)
    return ProtobufSerializer(type(loan), registry)(loan, context)


def read_protobuf(registry, context, value):
    loan = ProtobufDeserializer(loan_class(), None, registry)(value, context)
    fields = {field.name: value for field, value in loan.ListFields()}
    unknown = [UnknownFieldSet(message) for message in (loan, loan.member)]
    return fields | {"unknown": [[field.data for field in it] for it in unknown]}


def main(url, topic, kind, action, argument):
    registry = SchemaRegistryClient({"url": url})
    context = SerializationContext(topic, "value")
    if action == "read":
        read = {"avro": read_avro, "protobuf": read_protobuf}[kind]
        fields = read(registry, context, bytes.fromhex(argument))
        return {name: repr(value) for name, value in fields.items()}
    write = {"avro": write_avro, "protobuf": write_protobuf}[kind]
    serialize_key = AvroSerializer(registry, json.dumps(record("Key", book="string")))
    key = serialize_key({"book": "a/1"}, SerializationContext(topic, "key"))
    return [key.hex(), write(registry, context, int(argument)).hex()]


print(json.dumps(main(*sys.argv[1:])))
