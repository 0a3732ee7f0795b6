"""A new topic on the broker, with Confluent's client on the other side."""

import json
import uuid

from command import (
    table,
)
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import SerializationContext


class Topic:
    def __init__(self, kafka, registry, name="", **settings):
        self.name, self.url = name or f"t{uuid.uuid4().hex}", registry.address
        self.broker = {"bootstrap.servers": kafka.address}
        self.registry = SchemaRegistryClient({"url": self.url})
        admin = AdminClient(self.broker)
        admin.create_topics([NewTopic(self.name, 1, 1, config=settings)])[self.name].result()

    def table(self, name, columns, format, **options):
        usual = {"topic": self.name, "properties_bootstrap_servers": self.broker["bootstrap.servers"]}
        usual |= {"scan_bounded_mode": "latest-offset", "format": format}
        if format.endswith("confluent"):
            usual[f"{format}_url"] = options.pop("url", self.url)
        return table(name, columns, **{key: value for key, value in (usual | options).items() if value})

    def send(self, *values, **fields):
        producer = Producer(self.broker)
        for value in values:
            producer.produce(self.name, value, **fields)
        assert producer.flush(30) == 0

    def avro(self, schema, value, part="value"):
        subject = f"{self.name}-{part}"
        schema = schema if isinstance(schema, Schema) else Schema(json.dumps(schema), "AVRO")
        self.registry.register_schema(subject, schema)
        named = {"subject.name.strategy": lambda *_: subject}
        return AvroSerializer(self.registry, schema, conf=named)(value, SerializationContext(self.name, part))

    def from_avro(self, data, part="value"):
        named = {"subject.name.strategy": lambda *_: f"{self.name}-{part}"}
        return AvroDeserializer(self.registry, conf=named)(data, SerializationContext(self.name, part))

    def end(self):
        consumer = Consumer({**self.broker, "group.id": "test"})
        _, end = consumer.get_watermark_offsets(TopicPartition(self.name, 0), 30)
        consumer.close()
        return end

    def messages(self):
        consumer, found = Consumer({**self.broker, "group.id": "test", "enable.partition.eof": True}), []
        consumer.assign([TopicPartition(self.name, 0, 0)])
        while not (message := consumer.poll(30)).error():
            found.append(message)
        consumer.close()
        return found
