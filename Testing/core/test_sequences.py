import pytest
from dicom_samples import edit_file, list_files, make_axial_grid, save_series
from samples import item

from GliomaSegLib.io.dicom_files import read_sequence_tags
from GliomaSegLib.sequences import infer_sequence

NAMES_BY_SEQUENCE = {
    "t1c": [
        "3D AX BRAVO +C", "MPRAGE GAD", "Ax T1 FLAIR +C", "T1 POST", "t1_mprage_sag_KM", "BraTS-GLI-00001-000-t1c",
        "P1_t1ce", "sub-01_ce-gad_T1w", "T1+C", "sT1W_3D_TFE Gd", "T1 post-contrast", "CE-T1", "AX FSPGR C+", "T1Gd",
    ],
    "t1": [
        "t1", "MPRAGE", "Ax T1 FLAIR", "T1 PRE GAD", "t1 non-contrast", "T1 w/o contrast", "T1 post-op", "P1-t1n",
        "sub-01_T1w", "3: SAG T1 -C", "t1_fl2d_sag", "T1 postRT",
    ],
    "flair": [
        "FLAIR", "Ax T2 FLAIR", "t2_tirm_tra_dark-fluid", "3D FLAIR +C", "P1-t2f", "t2_space_da-fl_sag", "pt1_flair",
        "sub-01_FLAIR", "T2FLAIR", "T12_flair",
    ],
    "t2": ["t2", "t2_tse_tra", "AX T2 PROPELLER", "T2W_TSE", "T2 POST GAD"],
    None: [
        "", "MRHead", "Volume_1", "scan post", "Ax DWI", "ep2d_diff_ADC", "T2* GRE", "t2_swi_tra", "T2 STIR", "T1 map",
        "3-plane T1 localizer", "T1 POST SUB", "t1_t2_ratio", "flair_to_t1", "patient1",
    ],
}  # fmt: skip
SPIN_ECHO_T1 = {"ScanningSequence": "SE", "RepetitionTime": 500, "EchoTime": 10}
FLAIR = {"ScanningSequence": ["SE", "IR"], "RepetitionTime": 9000, "EchoTime": 120, "InversionTime": 2500}
T2 = {"ScanningSequence": "SE", "RepetitionTime": "4800", "EchoTime": "100"}


@pytest.mark.parametrize(
    ("name", "expected"), [(name, sequence) for sequence, names in NAMES_BY_SEQUENCE.items() for name in names]
)
def test_infer_sequence_from_name(name, expected):
    assert infer_sequence(name) == expected


@pytest.mark.parametrize(
    ("name", "tags", "expected"),
    [
        ("t1", FLAIR, "flair"),
        ("flair", SPIN_ECHO_T1, "t1"),
        ("scan", SPIN_ECHO_T1 | {"ContrastBolusAgent": "Dotarem"}, "t1c"),
        ("scan", SPIN_ECHO_T1 | {"ContrastBolusAgent": "NONE", "ContrastBolusVolume": 0}, "t1"),
        ("scan", SPIN_ECHO_T1 | {"SeriesDescription": "AX +C"}, "t1c"),
        ("T1 pre", SPIN_ECHO_T1 | {"ContrastBolusAgent": "Dotarem"}, None),
        ("FLAIR +C", {"RepetitionTime": 2000, "EchoTime": 24, "InversionTime": 850}, "t1c"),
        ("scan", FLAIR | {"ContrastBolusAgent": "Dotarem"}, "flair"),
        ("scan", FLAIR | {"InversionTime": 180}, None),
        ("scan", T2, "t2"),
        ("3D FLAIR", T2, "flair"),
        ("t2", T2 | {"ScanningSequence": "EP\\SE"}, None),
        ("flair", {"Modality": "CT"}, None),
        ("flair", {"SeriesDescription": "MPRAGE GAD", "EchoTime": "n/a"}, "t1c"),
    ],
)
def test_infer_sequence_prefers_tags(name, tags, expected):
    assert infer_sequence(name, tags) == expected


@pytest.mark.usefixtures("here")
def test_read_sequence_tags_from_classic_and_enhanced_files():
    def add_functional_groups(dataset):
        groups = dataset.SharedFunctionalGroupsSequence[0]
        groups.MREchoSequence = [item(EffectiveEchoTime=3.0)]
        groups.MRModifierSequence = [item(InversionTimes=[900.0])]
        groups.ContrastBolusUsageSequence = [item(ContrastBolusAgentAdministered="YES")]

    grid = make_axial_grid(slice_count=2)
    classic_path = list_files(save_series("classic", grid, SeriesDescription="", **FLAIR))[0]
    (enhanced_path,) = list_files(save_series("enhanced", grid, enhanced=True, SeriesDescription=""))
    edit_file(enhanced_path, add_functional_groups)

    assert infer_sequence("", read_sequence_tags(classic_path)) == "flair"
    assert infer_sequence("", read_sequence_tags(enhanced_path)) == "t1c"
    assert read_sequence_tags(classic_path.with_name("missing")) == {}
