"""A temporal convolution by short Fourier transforms, for float32 on a CPU.

A kernel of size 7 costs 7 multiplications per frame and pair of channels. On tiles of 24 frames,
with Gauss's three real multiplications per complex one, it costs 1.9 (Lavin and Gray 2016, with
Fourier points, which keep the rounding error near 1e-5 of the output's SD). Series are examples x
frames x channels. A "component" is one of the real coefficients of a tile's transform.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

_TILE_FRAMES = 24  # of the input
# Fewer frames do not amortise the weights' transform. AVX512 makes the direct convolution cheaper.
_MIN_BATCH_FRAMES = 3000 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 1500


def is_faster_than_direct(x: Tensor, weight: Tensor) -> bool:
    """Return whether `FourierConvolution` beats the direct one, as measured on one thread."""
    out_channels, in_channels, kernel_size = weight.shape
    example_count, frame_count, _ = x.shape
    is_wide = 5 <= kernel_size <= 8 and min(in_channels, out_channels) >= 128
    is_long = (
        example_count >= 8
        and frame_count >= 48
        and example_count * frame_count >= _MIN_BATCH_FRAMES
    )
    if not (is_wide and is_long and x.is_cpu and x.dtype == torch.float32):
        return False
    return not torch.is_autocast_enabled("cpu") and torch.get_num_threads() == 1 and _has_onednn()


class FourierConvolution(torch.autograd.Function):
    """`conv1d` with zero padding. `weight` is output channels x input channels x kernel size."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, padding: int) -> Tensor:
        kernel_size, input_frames = weight.shape[2], x.shape[1]
        kernel_transform, output_transform, input_transform = _build_transforms(kernel_size)
        output_frames = input_frames + 2 * padding - kernel_size + 1
        stride = output_transform.shape[1]
        ctx.input_tiles = list(
            _iter_tiles(input_transform, output_frames, stride, padding, input_frames)
        )
        ctx.output_tiles = list(
            _iter_tiles(output_transform, output_frames, stride, 0, output_frames)
        )
        spectra = _transform_tiles(x, ctx.input_tiles)
        filters = torch.tensordot(kernel_transform, weight, ([1], [2]))
        ctx.save_for_backward(spectra if ctx.needs_input_grad[1] else None, filters)
        ctx.input_shape, ctx.kernel_transform = x.shape, kernel_transform
        output = bias.expand(len(x), output_frames, -1).contiguous()
        return _add_overlapping(_multiply_components(spectra, filters), ctx.output_tiles, output)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        spectra, filters = ctx.saved_tensors
        (d_output,) = gradients
        d_products = _transform_tiles(d_output, ctx.output_tiles)
        d_x = d_weight = d_bias = None
        if ctx.needs_input_grad[0]:
            d_spectra = _multiply_components(d_products, filters.mT)
            d_x = _add_overlapping(d_spectra, ctx.input_tiles, d_output.new_zeros(ctx.input_shape))
        if ctx.needs_input_grad[1]:
            d_filters = _multiply_components(d_products.flatten(1, 2).mT, spectra.flatten(1, 2).mT)
            d_weight = torch.tensordot(ctx.kernel_transform, d_filters, ([0], [0])).permute(1, 2, 0)
        if ctx.needs_input_grad[2]:
            d_bias = d_output.sum((0, 1))
        return d_x, d_weight, d_bias, None


Tiles = list[tuple[slice, Tensor]]  # each tile's frames, and the transform's columns for them


@cache
def _build_transforms(kernel_size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the transforms of the kernel, an output tile and an input tile: components x frames.

    The first two evaluate at the Fourier points. The third is solved for an exact convolution.
    """
    stride = _TILE_FRAMES - kernel_size + 1
    kernel_transform = _build_fourier_matrix(kernel_size)
    output_transform = _build_fourier_matrix(stride)
    # For each pair of a kernel tap and an output frame: its components, and its input frame.
    pair_components = kernel_transform[:, :, None] * output_transform[:, None]
    pair_components = pair_components.reshape(len(kernel_transform), -1)
    pair_frames = np.add.outer(np.arange(kernel_size), np.arange(stride)).ravel()
    input_transform = np.linalg.lstsq(pair_components.T, np.eye(_TILE_FRAMES)[pair_frames])[0]
    return (
        torch.tensor(kernel_transform).float(),
        torch.tensor(output_transform).float(),
        torch.tensor(input_transform).float(),
    )


def _build_fourier_matrix(frame_count: int) -> np.ndarray:
    frequencies = np.arange(_TILE_FRAMES // 2 + 1)
    angles = 2 * np.pi * np.outer(frequencies, np.arange(frame_count)) / _TILE_FRAMES
    cosines, sines = np.cos(angles), np.sin(angles[1:-1])
    return np.vstack([cosines, sines, cosines[1:-1] + sines])


def _iter_tiles(
    transform: Tensor, output_frames: int, stride: int, padding: int, frame_count: int
) -> Iterator[tuple[slice, Tensor]]:
    """Frames outside the series are zero, so their columns are omitted."""
    for start in range(-padding, output_frames - padding, stride):
        low, high = max(start, 0), min(start + transform.shape[1], frame_count)
        yield slice(low, high), transform[:, low - start : high - start]


def _transform_tiles(x: Tensor, tiles: Tiles) -> Tensor:
    """Return components x tiles x examples x channels."""
    component_count = len(tiles[0][1])
    spectra = x.new_empty(component_count, len(tiles), len(x), x.shape[2])
    for (frames, transform), spectrum in zip(tiles, spectra.unbind(1), strict=True):
        torch.bmm(transform.expand(len(x), -1, -1), x[:, frames], out=spectrum.transpose(0, 1))
    return spectra


def _add_overlapping(spectra: Tensor, tiles: Tiles, series: Tensor) -> Tensor:
    """Apply the transpose of `_transform_tiles`, and add the result to `series` in place."""
    for (frames, transform), spectrum in zip(tiles, spectra.unbind(1), strict=True):
        tile = (transform.T @ spectrum.flatten(1)).unflatten(1, spectrum.shape[1:])
        series[:, frames] += tile.transpose(0, 1)
    return series


def _multiply_components(left: Tensor, right: Tensor) -> Tensor:
    """Compute `left[i] @ right[i].T` for each i. On AMD, oneDNN is twice as fast as `bmm`."""
    linear = torch.ops.mkldnn._linear_pointwise
    products = left.new_empty(*left.shape[:-1], right.shape[1])
    for product, left_matrix, right_matrix in zip(products, left, right, strict=True):
        product.copy_(linear(left_matrix, right_matrix, None, "none", [], ""))
    return products


@cache
def _has_onednn() -> bool:
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return is_x86 and hasattr(torch.ops.mkldnn, "_linear_pointwise")
