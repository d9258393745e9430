"""Prints cases for writers.rs, encoded by confluent-kafka's serializers. Usage: python write.py REGISTRY_URL"""

import sys
from dataclasses import replace

import avro_cases
import protobuf_cases
from cases import Side, Writer, avro_schema, json_schema, record
from confluent_kafka.schema_registry import SchemaReference, SchemaRegistryClient, header_schema_id_serializer


def json_schemas(writer):
    schema = json_schema({"title": "Note", "type": "object", "required": ["text"]})
    note = {"text": 'größe "quoted"\n', "z": [1, 2.5, None, {"a": True}], "id": 2**63 - 1}
    writer.print("json schema", writer.json(schema, note), key=writer.json(schema, {"text": "key"}, is_key=True))
    writer.print("json schema", writer.json(schema, {"other": 1}, validate=False))

    point = json_schema({"title": "Point", "type": "object", "properties": {"x": {"type": "number"}}})
    references = [SchemaReference("point.json", "json/point", writer.register("json/point", point))]
    line = json_schema({"title": "Line", "properties": {"from": {"$ref": "point.json"}}}, references)
    writer.print("json references", writer.json(line, {"from": {"x": 1.5}}))


def versions(writer):
    """Each version adds a field. The records go back and forth among them."""
    for version in [*range(1, 13), 1, 12, 2, 7, 1]:
        value = {f"field{index}": index for index in range(version)}
        schema = record("Evolving", **dict.fromkeys(value, "int"))
        writer.print("versions", writer.avro(schema, value, topic="evolving"))


def framings(messages):
    """Apicurio has no GUIDs, so these are registered with the client library's own mock."""
    writer = Writer(SchemaRegistryClient.new_client({"url": "mock://"}), needs_stub=True)
    in_header = {"schema.id.serializer": header_schema_id_serializer}
    schema, key_schema = record("Tiny", n="int"), record("TinyKey", id="string")

    avro = writer.avro(schema, {"n": 0}, **in_header)
    writer.print("framings", avro, key=writer.avro(key_schema, {"id": "k"}, is_key=True, **in_header))
    writer.print("framings", avro, key=writer.avro(key_schema, {"id": "in the prefix"}, is_key=True))
    writer.print("framings", writer.json(json_schema({"title": "Any"}), {"a": 1}, **in_header))
    for message in [messages.First(name="a"), messages.Second.Inner.Innermost(depth=3), messages.First()]:
        writer.print("framings", writer.protobuf(message, **in_header))

    [(name, guid)] = avro.headers
    writer.print("framings", replace(avro, data=guid + avro.data, headers=[]))
    writer.print("framings", replace(avro, headers=[(name, b"\x01" + bytes(16)), (name, guid)]))
    prefixed = writer.avro(schema, {"n": 5})
    writer.print("framings", replace(prefixed, data=prefixed.data[5:], headers=[(name, prefixed.data[:5])]))
    writer.print("framings", replace(prefixed, headers=[(name, b"not an id")]))


def lenient():
    """The serializer would refuse these, so it gets a strict twin that has the same encoding."""
    writer = Writer(SchemaRegistryClient.new_client({"url": "mock://"}))
    value = {"note": None, "size": 3, "kind": "IN_STOCK"}
    strict = record("Item", note=["null", "string"], size="int", kind=avro_cases.enum("Kind", "IN_STOCK"))
    payload = writer.avro(strict, value).data[5:]
    note, size, kind = strict["fields"]

    def with_fields(*fields):
        return {**strict, "fields": fields}

    schemas = [
        with_fields({**note, "default": "not null"}, {**size, "default": None}, {**kind, "default": 7}),
        {**strict, "namespace": "db-server.my-shop.2024"},
        {**strict, "connect.name": "x", "doc": None, "aliases": ["old-name"], "extra": {"type": "nonsense"}},
        with_fields(note, {**size, "order": "sideways", "type": {"type": "int", "connect.default": 1}}, kind),
        with_fields(note, size, {**kind, "type": {**kind["type"], "default": "MISSING"}}),
        with_fields({**note, "type": [{"type": "null"}, {"type": "string", "avro.java.string": "String"}]}, size, kind),
    ]
    for number, schema in enumerate(schemas, 1):
        answers = {f"/schemas/ids/{number}": {"schema": avro_schema(schema).schema_str}}
        writer.print("avro lenient", Side(b"\0" + number.to_bytes(4, "big") + payload, value, answers=answers))


def main():
    writer = Writer(SchemaRegistryClient({"url": sys.argv[1], "timeout": 60}))
    avro_cases.write(writer)
    messages = protobuf_cases.write(writer)
    json_schemas(writer)
    versions(writer)
    framings(messages)
    lenient()


if __name__ == "__main__":
    main()
