from tests.scores.conftest import saved, table  # noqa: F401
