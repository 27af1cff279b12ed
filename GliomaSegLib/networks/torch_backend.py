"""The networks in torch, for training and for the GPU."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from GliomaSegLib.geometry import Array
from GliomaSegLib.models import Model
from GliomaSegLib.networks.architectures import ARCHITECTURES


class _Convolution(nn.Module):
    """The weight is a matrix with the input channel last, which suits both Muon and channels-last kernels."""

    def __init__(self, inputs: int, width: int, kernel: tuple[int, ...], norm: bool) -> None:
        super().__init__()
        self.kernel = kernel
        self.weight = nn.Parameter(nn.init.kaiming_normal_(torch.empty(width, int(np.prod(kernel)) * inputs)))
        self.bias = None if norm else nn.Parameter(torch.zeros(width))
        self.norm = nn.BatchNorm3d(width, momentum=0.02) if norm else nn.Identity()

    def filters(self) -> Tensor:
        return self.weight.view(len(self.weight), *self.kernel, -1).movedim(-1, 1)


class Network(nn.Module):
    """An architecture with its weights, which a first pass over zeros creates."""

    def __init__(self, architecture: str, channels: int) -> None:
        super().__init__()
        self.architecture, self.channels = architecture, channels
        self.dimensions = ARCHITECTURES[architecture].dimensions
        self.layers = nn.ModuleList()
        with torch.no_grad():
            self.eval()(torch.zeros(1, channels, *[16] * self.dimensions))

    @classmethod
    def load(cls, model: Model) -> "Network":
        network = cls(model.details["architecture"], model.details["channels"])
        network.load_state_dict({name: torch.tensor(model[name]) for name in network.arrays()}, strict=False)
        return network

    def arrays(self) -> dict[str, Array]:
        """The weights to store: filters in half precision, the rest in single."""
        state = {name: value.cpu() for name, value in self.state_dict().items() if value.is_floating_point()}
        return {name: (value.half() if value.ndim > 1 else value.clone()).numpy() for name, value in state.items()}

    def forward(self, x: Tensor) -> Tensor:
        layout = torch.channels_last_3d if self.dimensions == 3 else torch.channels_last
        return ARCHITECTURES[self.architecture].build(_LayerExecutor(self), x.contiguous(memory_format=layout))


class _LayerExecutor:
    """Runs one forward pass through the layers of `network`, and creates those that do not exist yet."""

    def __init__(self, network: Network) -> None:
        self.layers, self.dimensions, self.training = network.layers, network.dimensions, network.training
        self._used = 0

    def _next(self, x: Tensor, width: int, kernel: int, norm: bool) -> _Convolution:
        if self._used == len(self.layers):
            self.layers.append(_Convolution(x.shape[1], width, (kernel,) * self.dimensions, norm).eval())
        layer = self.layers[self._used]
        self._used += 1
        assert isinstance(layer, _Convolution)
        return layer

    def conv(
        self, x: Tensor, width: int, kernel: int, stride: int = 1, *, norm: bool = True, relu: bool = True
    ) -> Tensor:
        layer = self._next(x, width, kernel, norm)
        convolve = functional.conv3d if self.dimensions == 3 else functional.conv2d
        x = layer.norm(convolve(x, layer.filters(), layer.bias, stride, (kernel - 1) // 2))
        return x.relu_() if relu else x

    def transposed(self, x: Tensor, width: int) -> Tensor:
        layer = self._next(x, width, 2, norm=False)
        return functional.conv_transpose2d(x, layer.filters().transpose(0, 1), layer.bias, stride=2)

    def enlarge(self, x: Tensor) -> Tensor:
        """Nearest-neighbour upsampling of a volume as a broadcast, whose gradient is a plain sum."""
        batch, channels, depth, height, width = x.shape
        x = x.permute(0, 2, 3, 4, 1)[:, :, None, :, None, :, None].expand(-1, -1, 2, -1, 2, -1, 2, -1)
        return x.reshape(batch, 2 * depth, 2 * height, 2 * width, channels).permute(0, 4, 1, 2, 3)

    def pool(self, x: Tensor) -> Tensor:
        return functional.max_pool2d(x, 2)

    def dropout(self, x: Tensor, rate: float) -> Tensor:
        return functional.dropout(x, rate, self.training)

    def add(self, a: Tensor, b: Tensor) -> Tensor:
        return a + b

    def join(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.cat([a, b], 1)


def torch_runner(model: Model, device: str) -> Callable[[Array], Array]:
    network = Network.load(model).to(device)

    def run(batch: Array) -> Array:
        # TF32 would make a mask depend on the graphics card.
        with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            return network(torch.tensor(batch, device=device)).cpu().numpy()

    return run
