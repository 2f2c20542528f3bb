"""Makes protobuf's message classes from a table, so that no generated code is needed."""

from collections.abc import Mapping
from typing import Any

# By message, its fields by number: each a name and a type. A type in brackets is repeated.
Messages = Mapping[str, Mapping[int, tuple[str, str]]]


def message_classes(messages: Messages) -> dict[str, Any]:
    """A type is another of the messages, or a scalar of proto3. This loads protobuf."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="messages.proto", syntax="proto3")
    for message_name, fields in messages.items():
        message = file.message_type.add(name=message_name)
        for number, (name, written) in fields.items():
            kind = written.strip("[]")
            label = field.LABEL_OPTIONAL if kind == written else field.LABEL_REPEATED
            if kind in messages:
                message.field.add(name=name, number=number, label=label, type=field.TYPE_MESSAGE, type_name=f".{kind}")
            else:
                message.field.add(name=name, number=number, label=label, type=f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in messages}
