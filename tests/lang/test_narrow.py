"""Conversions to and from elements of 8 bits or fewer, against ml_dtypes."""

import numpy as np
import pytest

import warpsmith as ws
from tests.support import run
from warpsmith import dtypes as t
from warpsmith.formats import ELEMENTS, FP8
from warpsmith.lang import launch, loop, narrow, thread_index


def each_run(source, count):
    launch(blocks=1, threads=32)
    for first in loop(thread_index() * count, source.shape[0], 32 * count):
        yield first, source.load(first, count)


@ws.jit
def decode(codes, out, *, element):
    for first, loaded in each_run(codes, 4):
        out.store(first, narrow.decode(loaded.to(t.u32), element))


@ws.jit
def encode(x, out, *, element):
    for first, loaded in each_run(x, 4):
        out.store(first, narrow.encode(loaded, element).to(t.u8))


@ws.jit
def convert(x, out, *, count):
    for first, loaded in each_run(x, count):
        out.store(first, loaded.to(out.dtype))


def values_of(element):
    return (np.arange(256) % 2**element.width).astype(np.uint8).view(element.numpy).astype(np.float32)


def around_every_value(element):
    """Each value, each tie, and their neighbours in f32."""
    values = np.unique(values_of(element))
    values = values[np.isfinite(values)]
    marks = np.concatenate([values, (values[1:] + values[:-1]) / 2, np.float32([-0.0, 1e-40, 3e38, -1e9, np.inf])])
    x = np.concatenate([marks, np.nextafter(marks, np.inf), np.nextafter(marks, -np.inf)])
    x = np.resize(x, -(-len(x) // 4) * 4)
    clipped = np.clip(x, values.min(), values.max())
    return x, (np.rint(clipped).astype(int) if element.is_integer else clipped).astype(element.numpy)


@pytest.mark.parametrize("element", [*ELEMENTS, t.e8m0])
def test_every_code_decodes(device, element):
    _, out = run(device, decode, np.arange(256, dtype=np.uint8), np.zeros(256, np.float32), element=element)
    np.testing.assert_array_equal(out, values_of(element))


@pytest.mark.parametrize("element", ELEMENTS)
def test_encoding_rounds_to_even_and_saturates(device, element):
    x, expected = around_every_value(element)
    _, out = run(device, encode, x, np.zeros(len(x), np.uint8), element=element)
    np.testing.assert_array_equal(out, expected.view(np.uint8) & 2**element.width - 1)


@pytest.mark.parametrize("element", ELEMENTS)
def test_nan_stays_where_the_type_has_one(device, element):
    _, out = run(device, encode, np.full(4, np.nan, np.float32), np.ones(4, np.uint8), element=element)
    np.testing.assert_array_equal(out.view(element.numpy).astype(float), np.nan if element in FP8 else 0)


def test_e8m0_takes_the_nearest_power_of_two(device):
    x = np.float32([1, 1.49, 1.5, -4, 0, 2.0**-126, np.inf, np.nan])
    _, out = run(device, encode, x, np.zeros(8, np.uint8), element=t.e8m0)
    assert out.tolist() == [127, 127, 128, 129, 0, 1, 254, 255]


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("element", FP8)
def test_fp8_converts_like_any_type(device, element, count):
    x, expected = around_every_value(element)
    _, out = run(device, convert, x, np.zeros(len(x), element.numpy), count=count)
    np.testing.assert_array_equal(out.view(np.uint8), expected.view(np.uint8))
    every = np.arange(256, dtype=np.uint8).view(element.numpy)
    _, out = run(device, convert, every, np.zeros(256, np.float32), count=count)
    np.testing.assert_array_equal(out, values_of(element))
