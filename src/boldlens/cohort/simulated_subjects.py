"""The participants table of a simulated cohort, which does not depend on its series."""

import numpy as np

from boldlens.io.seeds import derive_seed
from boldlens.settings import Simulation


def simulate_participants(simulation: Simulation, seed: int, label: str) -> dict[str, list[str]]:
    """Draw the columns of the participants table.

    Group identifies the subjects with the planted effect. So does Gender if it is the `label`,
    which lets the HCP studies run on simulated data.
    """
    rng = np.random.default_rng(derive_seed("participants", seed))
    indices = np.arange(simulation.subjects)
    is_planted = rng.permutation(indices % 2 == 0)
    is_female = is_planted if label.casefold() == "gender" else rng.permutation(is_planted)
    return {
        "Subject": simulation.subject_ids,
        "Group": np.where(is_planted, "planted", "control").tolist(),
        "Gender": np.where(is_female, "F", "M").tolist(),
        "Age": rng.choice(["22-25", "26-30", "31-35"], simulation.subjects).tolist(),
        "Family_ID": [f"family{index * 3 // 4}" for index in indices],
    }
