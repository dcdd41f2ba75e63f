"""The abide layout, from its files to the checked table of runs."""

import pytest

from boldlens.cohort.discovery import find_sources, select_default_atlases
from boldlens.cohort.layouts import abide
from boldlens.errors import UserError
from tests import builders
from tests.builders import make_settings, validate_settings


class TestAbide:
    @pytest.fixture
    def create_settings(self, tmp_path):
        defaults = {
            "data_dir": tmp_path,
            "label": "DX_GROUP",
            "positive": 1,
            "atlases": "aal",
            "seeds": 1,
        }
        return lambda **overrides: make_settings(layout="abide", **defaults | overrides)

    @pytest.mark.parametrize(
        ("root", "subdirectory"),
        [("", "Outputs/cpac/filt_global/rois_aal"), ("ABIDE_pcp", "cpac/filt_global")],
    )
    def test_download_and_nilearn_cache_structures_are_read(
        self, create_settings, tmp_path, root, subdirectory
    ):
        builders.write_abide_tree(tmp_path / root, subdirectory=subdirectory)
        validated = validate_settings(create_settings())
        assert validated.cohort.outcome.classes == ("control", "autism")
        assert validated.runs["tr"].tolist() == [1.5, 2, 2] * 4
        assert all(source.filtered for source in validated.cohort.sources)
        assert [row.subject for row in validated.cohort.left_out] == ["50002"]

    def test_sex_codes_are_named_and_site_tr_overrides_the_default(self, create_settings, tmp_path):
        builders.write_abide_tree(tmp_path, subdirectory="cpac/nofilt_noglobal")
        validated = validate_settings(
            create_settings(label="SEX", positive="female", abide={"site_tr": {"PITT": 1.6}})
        )
        assert validated.folds["label"].tolist() == [0] * 6 + [1] * 6
        assert (validated.runs["tr"][0], validated.cohort.sources[0].filtered) == (1.6, False)

    def test_two_pipelines_require_a_selection(self, create_settings, tmp_path):
        for pipeline in ("cpac/filt_global", "niak/filt_global"):
            builders.write_abide_tree(tmp_path, subdirectory=pipeline)
        with pytest.raises(UserError, match="several directories"):
            find_sources(create_settings())
        sources = find_sources(create_settings(abide={"pipelines": {"aal": "niak/filt_global"}}))
        assert "niak" in sources[0].path

    def test_default_atlas_is_one_that_exists_on_disk(self, create_settings, tmp_path):
        builders.write_abide_tree(tmp_path)
        settings = create_settings(atlases="auto")
        assert select_default_atlases(find_sources(settings), settings) == ["aal116"]
        assert select_default_atlases([], settings) == ["cc200"]

    def test_download_fetches_every_file_on_the_server(self, create_settings, server, tmp_path):
        server_directory, url = server
        next(builders.write_abide_tree(server_directory).rglob("*0050005*")).unlink()
        abide.download_abide_series(
            tmp_path / "cache", "aal90", create_settings(data_dir=None, abide={"url": url})
        )
        served, fetched = (
            {path.relative_to(root): path.read_bytes() for path in root.rglob("*.*")}
            for root in (server_directory, tmp_path / "cache")
        )
        assert (len(fetched), fetched) == (12, served)

    def test_real_cohort_has_expected_classes_and_exclusions(
        self, create_settings, real_cohorts, real_data
    ):
        overrides = {"atlases": "aal90", "atlas_dir": real_data / "atlases", "folds": 5}
        validated = validate_settings(
            create_settings(
                data_dir=real_cohorts / "abide", quality={"max_motion": None}, **overrides
            )
        )
        assert validated.folds["label"].value_counts().tolist() == [530, 505]
        excluded = validated.runs["subject"][validated.runs["reason"] != ""]
        assert excluded.tolist() == ["50015", "50060", "50610"]
        timings = [(timing.tr, timing.window, timing.step) for timing in validated.atlases.values()]
        assert timings == [(2, 64, 32)]
