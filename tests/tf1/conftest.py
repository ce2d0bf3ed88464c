import pytest


@pytest.fixture
def activate():
    """Activates the stand-ins with the launcher's flags, and gives what `import tensorflow` then gives."""
    from bertune import tf1

    def activated(**options):
        tf1.activate(**options)
        import tensorflow

        return tensorflow

    yield activated
    tf1.deactivate()


@pytest.fixture
def tf(activate):
    return activate()
