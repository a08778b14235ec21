"""What the tests share. The fixtures are in `tests/conftest.py`."""
