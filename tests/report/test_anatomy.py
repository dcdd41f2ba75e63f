from dataclasses import replace

import numpy as np

from boldlens.atlases.anatomy import expand_network_label, is_deep, list_anatomical_names
from tests.report.factories import load_glasser_atlas, make_toy_atlas


def test_glasser_areas_are_named_after_their_gyri():
    names = dict(
        zip(load_glasser_atlas().names, list_anatomical_names(load_glasser_atlas()), strict=True)
    )
    assert names["L_V1_ROI"] == "left calcarine cortex"
    assert names["R_46_ROI"] == "right middle frontal gyrus"
    assert names["L_4_ROI"] == "left precentral gyrus"
    assert names["thalamus_right"] == "right thalamus"
    assert names["brainStem"] == "brainstem"
    assert not any("_" in name for name in names.values())
    assert np.flatnonzero(is_deep(load_glasser_atlas())).tolist() == list(range(360, 379))


def test_recognised_labels_are_expanded_and_others_unchanged():
    labels = ["Temporal_Inf_R", "Cerebelum_4_5_162_L", "Vermis_4_5", "THA-VP-lh", "roi 7"]
    assert list_anatomical_names(make_toy_atlas(labels)) == [
        "right inferior temporal gyrus",
        "left cerebellar lobules IV-V",
        "vermis IV-V",
        "left ventroposterior thalamus",
        "roi 7",
    ]
    assert [
        expand_network_label(label) for label in ("DefaultA", "Visual2", "SMhand", "custom")
    ] == [
        "default mode A",
        "visual 2",
        "somatomotor hand",
        "custom",
    ]


def test_naming_by_overlap_recovers_aal_names(real_atlas):
    aal = real_atlas("aal90")
    unnamed = replace(aal, names=aal.keys.astype(str))
    is_equal = np.array(list_anatomical_names(unnamed)) == list_anatomical_names(aal)
    assert is_equal[~is_deep(aal)].mean() > 0.85
