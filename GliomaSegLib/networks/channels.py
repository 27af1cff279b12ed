"""The input and output channels of the multi-sequence network, shared by training and inference.

A patch has axes (superior, posterior, left) and edge lengths that are multiples of 16. The network works on cells of
2×2×2 voxels (space-to-depth), so a volume at voxel resolution occupies 8 channels.

Input channels:
    0-31   The compressed intensity of each of SEQUENCES; 0 where the sequence is absent.
    32-39  The previous mask of the prompted region, as 2 * fraction - 1; 0 without one.
    40-41  Positive and negative points: 2 * exp(-distance_in_cells / POINT_DECAY_CELLS) to the nearest.
    42     A box: +1 inside and -1 outside; 0 without one.
    43     A lasso: +1 inside and -1 outside on its slice, fading to 0 one cell away from it.
    44-47  The presence of each of SEQUENCES, as +0.5 or -0.5.
    48     The prompted region, from REGION_PROMPT_VALUES; 0 without a prompt.
    49     log(geometric mean of the patch spacing / REFERENCE_SPACING_MM).
    50     log(finest slice thickness among the sequences / REFERENCE_THICKNESS_MM), clipped to THICKNESS_RANGE_MM.
    51-55  Zero, which makes the channel count a multiple of 8 for the convolution kernels.

Output channels: 8 logits for each of REGIONS.
"""

SEQUENCES = ("flair", "t1c", "t1", "t2")
REGIONS = ("whole", "core", "enhancing")
REGION_PROMPT_VALUES = {"whole": -1.0, "core": 1.0}
INPUT_CHANNEL_COUNT = 56
POINT_DECAY_CELLS = 2.0
REFERENCE_SPACING_MM = 1.8
REFERENCE_THICKNESS_MM = 2.0
THICKNESS_RANGE_MM = (1.0, 8.0)
