"""Protobuf messages, on a real broker and registry, beside the reference library."""

import base64
from pathlib import Path

from command import (
    query,
    run,
)
from confluent_kafka.schema_registry import Schema, SchemaReference
from google.protobuf import descriptor_pb2, duration_pb2, struct_pb2

SHOP = """syntax = "proto3"; package shop;
import "kinds/colour.proto"; import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
message Other { string id = 1; }
message Order {
  message Line { sint32 n = 1; repeated double prices = 2; }
  int64 id = 1; optional string note = 2; kinds.Colour colour = 3; google.protobuf.Timestamp ts = 4;
  repeated Line lines = 5; map<string, fixed32> counts = 6; google.protobuf.BoolValue paid = 7;
  oneof payer { string card = 8; uint32 account = 9; }
}"""
COLOUR = 'syntax = "proto3"; package kinds; enum Colour { RED = 0; BLUE = 1; }'
ORDER = (
    b"\x08\x07\x12\x00\x18\x01\x22\x04\x08\x3c\x10\x05"
    b"\x2a\x0c\x08\x03\x12\x08\0\0\0\0\0\0\xf8\x3f\x32\x08\x0a\x01k\x15\x02\0\0\0\x3a\x00"
    # The second member of the oneof clears the first, and the last field is not known.
    b"\x42\x01c\x48\x09\xa0\x06\x01"
)
READ = (
    7,
    "",
    "BLUE",
    "1970-01-01T00:01:00.000000005Z",
    [{"n": -2, "prices": [1.5]}],
    {"k": 2},
    False,
    None,
    9,
)
DEFAULTS = (0, None, "RED", None, [], {}, None, None, None)


def test_protobuf_from_a_file_with_imports_is_read_and_written(topic):
    Path("kinds").mkdir()
    Path("kinds/colour.proto").write_text(COLOUR)
    Path("shop.proto").write_text(SHOP)
    orders, copy, proto = topic(), topic(), {"protobuf_file": "shop.proto", "protobuf_message": "Order"}
    orders.send(ORDER, b"", ORDER[:9], b"\x0a\x01x", b"\x12\x01\xff")
    source, sink = (
        orders.table("t", "", "protobuf", on__error="reject", **proto),
        copy.table("o", "", "protobuf", **proto),
    )
    assert query(f"{source} SELECT * FROM t") == [DEFAULTS, READ]
    assert query(f"{source} SELECT _offset FROM REJECTED(t)") == [(2,), (3,), (4,)]
    run(f"{source} {sink} INSERT INTO o SELECT * FROM t")
    assert query(f"{sink} SELECT * FROM o") == [DEFAULTS, READ]
    assert (
        "Did you mean 'note'"
        in run(orders.table("t", "nots STRING, notee STRING", "protobuf", **proto), status=2).stderr
    )
    narrow = copy.table("o", "colour STRING", "protobuf", **proto)
    assert (
        "'GREEN' is not a value" in run(f"{narrow} INSERT INTO o VALUES ('RED'), ('GREEN')", status=1).stderr
    )


def test_protobuf_agrees_with_the_reference_library(topic):
    Path("uses.proto").write_text(
        'import "google/protobuf/descriptor.proto"; import "google/protobuf/struct.proto";'
    )
    file = descriptor_pb2.FileDescriptorProto.FromString(struct_pb2.DESCRIPTOR.serialized_pb)
    given, copy = topic(), topic()
    given.send(*(message.SerializeToString() for message in file.message_type))
    proto = {"protobuf_file": "uses.proto", "protobuf_message": "google.protobuf.DescriptorProto"}
    columns = "name STRING, field ARRAY<ROW<name STRING, number INT, type STRING>>,"
    columns += "nested_type ARRAY<ROW<name STRING>>"
    tables = given.table("t", columns, "protobuf", **proto) + copy.table("o", columns, "protobuf", **proto)
    run(f"{tables} INSERT INTO o SELECT * FROM t", "--workers", 1)

    def essence(own):
        return (
            own.name,
            [(f.name, f.number, f.type) for f in own.field],
            [inner.name for inner in own.nested_type],
        )

    found = [descriptor_pb2.DescriptorProto.FromString(message.value()) for message in copy.messages()]
    assert [*map(essence, found)] == [*map(essence, file.message_type)]


def test_protobuf_from_the_registry(topic):
    orders = topic()
    orders.registry.register_schema(f"{orders.name}-colour", Schema(COLOUR, "PROTOBUF"))
    references = [SchemaReference("kinds/colour.proto", f"{orders.name}-colour", 1)]
    number = orders.registry.register_schema(f"{orders.name}-value", Schema(SHOP, "PROTOBUF", references))
    start = b"\0" + number.to_bytes(4)
    orders.send(
        start + b"\x02\x02" + ORDER,
        start + b"\0\x0a\x0212",
        start + b"\x04\x02\0\x08\x01",
        start + b"\x02\x08",
    )
    source = orders.table("t", "id BIGINT, colour STRING, n INT", "protobuf-confluent", on__error="reject")
    assert query(f"{source} SELECT * FROM t") == [(12, None, None), (7, "BLUE", None), (None, None, -1)]


def test_a_compiled_schema_is_read_and_a_column_that_it_lacks_is_named(topic):
    own, file = topic(), descriptor_pb2.FileDescriptorProto(name="m.proto", syntax="proto3")
    states = file.enum_type.add(name="State", options={"allow_alias": True})
    for name, number in [("NONE", 0), ("STARTED", 1), ("RUNNING", 1)]:
        states.value.add(name=name, number=number)
    file.message_type.add(name="M").field.add(
        name="state", number=1, label="LABEL_OPTIONAL", type="TYPE_ENUM", type_name=".State"
    )
    schema = Schema(base64.b64encode(file.SerializeToString()).decode(), "PROTOBUF")
    number = own.registry.register_schema(f"{own.name}-value", schema)
    own.send(b"\0" + number.to_bytes(4) + b"\0\x08\x01")
    assert query(own.table("t", "", "protobuf-confluent") + "SELECT * FROM t") == [("STARTED",)]
    misspelled = run(own.table("t", "stat STRING", "protobuf-confluent") + "SELECT * FROM t")
    assert "has no field 'stat'" in misspelled.stderr


def test_a_message_after_a_map_field_is_told_by_the_columns_or_is_bad(topic):
    own = topic()
    schema = """syntax = "proto3"; message Outer { map<string, string> tags = 1;
      message Paid { int32 id = 1; int32 amount = 2; }
      message Refunded { int32 id = 1; int32 refund = 2; } }"""
    number = own.registry.register_schema(f"{own.name}-value", Schema(schema, "PROTOBUF"))
    own.send(b"\0" + number.to_bytes(4) + b"\x04\0\x02\x10\x05")

    def job(column):
        return own.table("t", column, "protobuf-confluent") + "SELECT * FROM t"

    assert query(job("amount INT")) == query(job("refund INT")) == [(5,)]
    assert "Outer.Paid or a Outer.Refunded" in run(job("id INT"), status=1).stderr


def test_a_duration_is_copied_and_a_null_in_a_map_is_refused(topic):
    Path("m.proto").write_text(
        "syntax = 'proto3'; import 'google/protobuf/duration.proto';"
        "message M { google.protobuf.Duration wait = 1; map<string, int32> counts = 2; }"
    )
    given, copied, proto = topic(), topic(), {"protobuf_file": "m.proto", "protobuf_message": "M"}
    wait = duration_pb2.Duration(seconds=-1, nanos=-5).SerializeToString()
    given.send(message := b"\x0a" + bytes([len(wait)]) + wait)
    source, sink = given.table("t", "", "protobuf", **proto), copied.table("o", "", "protobuf", **proto)
    run(source + sink + "INSERT INTO o SELECT * FROM t")
    assert [own.value() for own in copied.messages()] == [message]
    with_null = "INSERT INTO o (counts) SELECT MAP['a', CAST(NULL AS INT)]"
    assert "is null" in run(sink + with_null, status=1).stderr
