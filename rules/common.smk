import boldlens
from boldlens.cohort.discovery import resolve_data_directory
from boldlens.io import PROJECT_ROOT
from boldlens.settings import FitSettings, ReadingSettings
from boldlens.workflow.cache import unkeyed, when
from boldlens.workflow.code import hash_script
from boldlens.workflow.data import DataInputs
from boldlens.workflow.execution import Execution
from boldlens.workflow.fits import FitInputs
from boldlens.workflow.invocation import Invocation
from boldlens.workflow.messages import StudyMessages
from boldlens.workflow.outcome_list import OutcomeListProducts
from boldlens.workflow.products import Products
from boldlens.workflow.publication import Publication
from boldlens.workflow.resources import ResourceEstimator
from boldlens.workflow.study import PerOutcome, Study
from snakemake_logger_plugin_boldlens import LogHandler

# For the script that completes the conda environment.
os.environ.update(BOLDLENS_HOME=str(PROJECT_ROOT), BOLDLENS_PACKAGE=boldlens.__path__[0])

study = Study(config, rules, Invocation(workflow))
cache, get_setting = study.cache, study.get_setting
output_of, content_of, after = cache.output_of, cache.content_of, cache.after
data, scope_of = DataInputs(study), study.get_scope


def create_products(scope):
    if scope.is_list:
        return OutcomeListProducts(scope, products)
    return Products(scope, data, fits[{"outcome": scope.outcome}])


fits, products = PerOutcome(study, FitInputs), PerOutcome(study, create_products)
execution = Execution(study.declared.results, study.invocation)
publication = Publication(study, data, products[{}], execution)
estimator = ResourceEstimator(study, fits)
LogHandler.messages = StudyMessages(study, publication, estimator)

ATLASES = get_setting("atlases")
CHECK = after(lambda w: cache.request(w, scope_of(w).check_job, "plan"))
SIMULATION = when(lambda _: study.declared.simulated, output_of("simulate.participants"))

# What every job with the wildcard `model` reads. `boldlens.workflow.loading` opens it.
MODEL_DATA = {
    "series": fits.bind(FitInputs.request_series),
    "connectivity": fits.bind(FitInputs.request_connectivity),
}
MODEL_FOLDS = {
    "folds": content_of("assign_folds.folds"),
    "removed": fits.bind(FitInputs.request_removed_covariates),
}


wildcard_constraints:
    **dict.fromkeys(
        "atlas batch experiment explainer fold measure model outcome product table".split(),
        "[^/]+",
    ),
    key="[0-9a-f]{16}",


def get_first_atlas(_):
    return study.settings.atlases[0]


def get_outcome(wildcards):
    return scope_of(wildcards).inventory.cohort.outcome.as_json()


def get_remark(_):
    return study.remark


def get_data_directory(_):
    return str(resolve_data_directory(study.settings))


def name_tables(*names, directory="tables"):
    """Name the outputs that are published as <directory>/<name>.tsv."""
    return {name: f"{directory}/{name}.tsv" for name in names}


def create_model_params():
    """Make the params of a job that applies or explains fitted models."""
    return {
        "settings": unkeyed(study.select(FitSettings)),
        "outcome": get_outcome,
        "custom_files": unkeyed(fits.bind(FitInputs.list_custom_files)),
        "keyed_settings": lambda wildcards: fits[wildcards].get_model_key(wildcards.model),
        "model_code": lambda wildcards: fits[wildcards].hash_model(wildcards.model),
    }


def create_fit_params(is_search=False):
    """Make the params of a job that trains. Its `revision` stands for its code in the key."""
    return {
        "settings": unkeyed(study.select(FitSettings)),
        "outcome": get_outcome,
        "custom_files": unkeyed(fits.bind(FitInputs.list_custom_files)),
        "folds": lambda wildcards: fits[wildcards].get_job(wildcards).folds,
        "keyed_settings": lambda wildcards: fits[wildcards].get_fit_key(wildcards, is_search),
        "tasks": fits.bind(FitInputs.list_tasks),
        "revision": lambda wildcards: fits[wildcards].get_revision(wildcards.model),
    }


def parts_of(reference):
    """Make an input function that requests an output of each job of one kind."""
    return lambda wildcards: products[wildcards].request_parts(wildcards, reference)


def outputs_of(*experiments, output="predictions"):
    """Make an input function that requests an `output` of all jobs of these experiments."""
    return fits.bind(FitInputs.request_outputs, *experiments, output=output)


def models_of(*experiments):
    """Make an input function that requests the stored fits of the job's atlas and model."""
    return fits.bind(FitInputs.request_models, *experiments)


def features_of(cohort):
    """Make an input function that requests the blocks of the "study" or the "holdout", if any."""
    request_blocks = content_of(f"read_features.{cohort}")
    return lambda wildcards: [request_blocks(wildcards)] if data.has_features else []


def list_explained_models(wildcards):
    return [dict(job.wildcards) for job in products[wildcards].list_parts("run_explainer")]


def create_cleaning_params(is_holdout=False):
    """Make the params of a job that cleans an atlas's runs."""
    return {
        "settings": study.select(ReadingSettings),
        "parcellation_code": lambda _: hash_script("parcellate"),
        "parcel_ids": unkeyed(lambda w: data.list_parcel_ids(w.atlas, is_holdout)),
        "finds_duplicates": lambda wildcards: wildcards.atlas == get_first_atlas(wildcards),
        "data_directory": unkeyed(get_data_directory),
    }


def create_stack_params():
    """Make the params of a job that fits a part of the stack."""
    return {
        "settings": unkeyed(study.select(FitSettings)),
        "outcome": get_outcome,
        "keyed_settings": lambda wildcards: fits[wildcards].get_stack_key(),
        "model_code": lambda w: list(map(fits[w].hash_model, ("stack", "_table"))),
    }


def request_feature_fits(output):
    request_output = output_of(f"fit_features.{output}")
    return lambda wildcards: [request_output(wildcards)] if data.has_features else []


def create_list_params():
    """Make the params of a job that analyses all outcomes."""
    return {
        "settings": unkeyed(study.dump_settings()),
        "keyed_settings": study.dump_settings(*UNCHECKED_SETTINGS),
        "study": lambda _: data.study_json,
        "model_code": lambda w: list(map(fits[w].hash_model, study.settings.brain_models)),
        "remark": get_remark,
    }


def get_primary_measure(wildcards):
    primary = study.settings.brain_models[0]
    return fits[wildcards].get_input_kind("ridge" if primary == "stack" else primary)


onstart:
    execution.prepare_jobs()


onsuccess:
    execution.finish()


onerror:
    execution.remove_partial_files()
