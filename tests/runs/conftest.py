from tests.runs.fixtures import serve as serve
