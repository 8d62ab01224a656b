"""Random convolutions."""

from typing import NamedTuple

from hypothesis import strategies as st

from kiln._shapes import Geometry


class ConvCase(NamedTuple):
    x: tuple
    w: tuple
    geometry: Geometry


@st.composite
def _axis(draw, transposed, asymmetric):
    taps, stride, dilation = draw(st.integers(1, 4)), draw(st.integers(1, 3)), draw(st.integers(1, 3))
    pad = draw(st.integers(0, 3))
    extra = draw(st.integers(-pad, 2)) if asymmetric else 0
    output_pad = draw(st.integers(0, max(stride, dilation) - 1)) if transposed else 0
    overhang = (taps - 1) * dilation - 2 * pad - extra
    least = 1 - overhang // stride if transposed else 1 + overhang  # for one output
    return max(least, 1) + draw(st.integers(0, 6)), taps, stride, dilation, pad, extra, output_pad


@st.composite
def geometries(draw, asymmetric=False):
    transposed, groups = draw(st.booleans()), draw(st.sampled_from([1, 1, 2, 3, 8]))
    channels, filters = (draw(st.sampled_from([1, 2, 3] if groups > 1 else [1, 3, 8, 17])) for _ in range(2))
    image, taps, *settings = zip(*draw(st.lists(_axis(transposed, asymmetric), min_size=1, max_size=3)), strict=True)
    w = (groups * channels, filters) if transposed else (groups * filters, channels)
    x = draw(st.integers(1, 3)), groups * channels
    return ConvCase((*x, *image), (*w, *taps), Geometry(*settings, groups, int(transposed)))
