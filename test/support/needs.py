"""Marks for tests of the `device` fixture that are about something which only some targets have."""

import pytest

from tilewright.core.targets import Feature

tma = pytest.mark.needs.with_args(lambda target: target.tma is not None)
pairs = pytest.mark.needs.with_args(lambda target: target.has(Feature.MULTICAST))
large_shared_memory = pytest.mark.needs.with_args(lambda target: target.shared_bytes > 200 << 10)
