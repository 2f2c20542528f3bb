from tests.support.listener import listen, log  # noqa: F401 - fixtures
