"""Marks for tests of the `device` fixture that are about something which only some targets have."""

import os

import pytest

from tilewright.core.targets import Feature

tma = pytest.mark.needs.with_args(lambda target: target.tma is not None)
pairs = pytest.mark.needs.with_args(lambda target: target.has(Feature.MULTICAST))
# Exported C holds only the target's own cubin, and the back end leaves a target whose speed is unknown to Inductor.
own_gpu = pytest.mark.needs.with_args(lambda target: os.getenv("TILEWRIGHT_TARGET") != target.name)
large_shared_memory = pytest.mark.needs.with_args(lambda target: target.shared_bytes > 200 << 10)
wgmma = pytest.mark.needs.with_args(lambda target: target.mma.name == "wgmma")
tmem = pytest.mark.needs.with_args(lambda target: target.has_tmem)
