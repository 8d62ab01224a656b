"""torch.nn's convolution modules, running on kiln."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from ._ahead import compile_ahead
from ._conv import convolve
from ._operation import is_supported


class _Conv(nn.modules.conv._ConvNd):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if not is_supported(weight):
            return super()._conv_forward(input, weight, bias)
        compile_ahead(self, input)
        padding = self.padding
        if self.padding_mode != "zeros":
            input, padding = functional.pad(input, self._reversed_padding_repeated_twice, self.padding_mode), (0,)
        return convolve(
            input, weight, bias, len(self.stride), False, self.stride, padding, 0, self.dilation, self.groups
        )


class _Transposed(nn.modules.conv._ConvTransposeNd):
    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Any:
        weight, axes = self.weight, len(self.stride)
        if not is_supported(weight):
            return super().forward(input, output_size)
        compile_ahead(self, input)
        settings: Any = self.stride, self.padding, self.kernel_size, axes, self.dilation
        extra = self._output_padding(input, output_size, *settings)
        return convolve(
            input, weight, self.bias, axes, True, self.stride, self.padding, extra, self.dilation, self.groups
        )


class Conv1d(_Conv, nn.Conv1d):
    """As torch.nn.Conv1d."""


class Conv2d(_Conv, nn.Conv2d):
    """As torch.nn.Conv2d."""


class Conv3d(_Conv, nn.Conv3d):
    """As torch.nn.Conv3d."""


class ConvTranspose1d(_Transposed, nn.ConvTranspose1d):
    """As torch.nn.ConvTranspose1d."""


class ConvTranspose2d(_Transposed, nn.ConvTranspose2d):
    """As torch.nn.ConvTranspose2d."""


class ConvTranspose3d(_Transposed, nn.ConvTranspose3d):
    """As torch.nn.ConvTranspose3d."""
