"""FLOPs of matmul, convolution and attention, counted as torch.utils.flop_counter does."""

import json
import re
from math import prod
from typing import Any

_ATTENTION = re.compile(
    r"aten::_scaled_dot_product_(flash|efficient|cudnn)_attention(_for_cpu)?(_backward)?$"
)
_FIRST_FACTOR = {"aten::mm": 0, "aten::bmm": 0, "aten::_scaled_mm": 0, "aten::addmm": 1, "aten::baddbmm": 1}


def flops_of(op: str, dims: Any, concrete: Any) -> int | None:
    """None for other ops, and where the trace lacks an argument that is needed."""
    try:
        if op in _FIRST_FACTOR:
            left, right = dims[_FIRST_FACTOR[op] :][:2]
            return int(2 * prod(left) * right[-1])
        if op == "aten::convolution":
            return _convolution(dims[0], dims[1], *map(_value, concrete[3:7]))
        if op == "aten::convolution_backward":
            gradient, image, weight = dims[:3]
            one_pass = 2 * image[0] * prod((image if _value(concrete[7]) else gradient)[2:]) * prod(weight)
            return int(one_pass * sum(_value(concrete[10])[:2]))
        if found := _ATTENTION.match(op):
            query, key, value = dims[1:4] if found[3] else dims[:3]
            # The backward pass works the scores out again.
            width = 3 * query[-1] + 2 * value[-1] if found[3] else query[-1] + value[-1]
            return int(2 * prod(query[:-1]) * key[-2] * width)
    except (LookupError, TypeError, ValueError, ZeroDivisionError, AttributeError):
        return None
    return None


def _convolution(
    image: list[int],
    weight: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
) -> int:
    sides = image[2:]
    if not transposed:
        # One value stands for all the dimensions.
        settings = (
            values * len(sides) if len(values) == 1 else values for values in (stride, padding, dilation)
        )
        sides = [
            (side + 2 * pad - spread * (kernel - 1) - 1) // step + 1
            for side, kernel, step, pad, spread in zip(sides, weight[2:], *settings, strict=True)
        ]
    return 2 * image[0] * prod(sides) * prod(weight)


def _value(text: str) -> Any:
    return json.loads(text.lower())
