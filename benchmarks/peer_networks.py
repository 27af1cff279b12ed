"""One pass of the networks behind nnInteractive and MONAI's BraTS model. Random weights cost the same time."""

import sys
from time import perf_counter

import torch


def seconds(name: str, device: str = "cpu") -> float:
    if name == "segresnet":
        # MONAI still names these TorchScript decorators, which torch has dropped. No timed code uses them.
        for decorator in "interface", "export", "unused":
            vars(torch.jit).setdefault(decorator, lambda target: target)
        from monai.networks.nets import SegResNet

        network, shape = SegResNet(init_filters=16, in_channels=4, out_channels=3), (4, 240, 240, 160)
    else:
        from dynamic_network_architectures.architectures.unet import ResidualEncoderUNet

        network = ResidualEncoderUNet(
            input_channels=8,
            n_stages=6,
            features_per_stage=[min(32 << n, 320) for n in range(6)],
            conv_op=torch.nn.Conv3d,
            kernel_sizes=3,
            strides=[1, *[2] * 5],
            n_blocks_per_stage=[1, 3, 4, 6, 6, 6],
            num_classes=2,
            n_conv_per_stage_decoder=1,
            conv_bias=True,
            norm_op=torch.nn.InstanceNorm3d,
            norm_op_kwargs={"affine": True},
            nonlin=torch.nn.LeakyReLU,
            nonlin_kwargs={"inplace": True},
        )
        shape = (8, 192, 192, 192)
    volume, network = torch.randn(1, *shape, device=device), network.eval().to(device)
    with torch.inference_mode():
        start = perf_counter()
        float(network(volume).mean())
    return perf_counter() - start


if __name__ == "__main__":
    print(seconds(*sys.argv[1:]))
