"""Normalise and match region names across the prefixes and spellings of other tools."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

_HEMISPHERE_TOKENS = {"left": "l", "lh": "l", "right": "r", "rh": "r"}
_IGNORED_TOKENS = {"roi", "ctx", "7networks", "17networks"}
Tokens = tuple[str, ...]


def normalize_region_name(name: str) -> str:
    """Normalise a region name, so that R_V1_ROI, Right_V1 and r.v1 compare equal."""
    return "_".join(_tokenize_name(name))


def parse_hemisphere(name: str) -> str:
    """Return the hemisphere that `name` states: "L", "R" or ""."""
    tokens = _tokenize_name(name)
    hemispheres = {token.upper() for token in (*tokens[:2], *tokens[-1:]) if token in ("l", "r")}
    return hemispheres.pop() if len(hemispheres) == 1 else ""


def match_names(names: Sequence[str], spellings: Iterable[Sequence[str]]) -> np.ndarray:
    """Return the region index of each of `names`, or -1.

    Each of `spellings` lists all regions in atlas order. Only the spelling that matches the most
    names is used, since one name can denote different regions in two spellings. A token that
    occurs in every name and in no region is a prefix, and is ignored. Token order matters only if
    it distinguishes regions. Repeated names are matched in order of occurrence.
    """
    tokenized_names = [_tokenize_name(name) for name in names]
    common_tokens = set(tokenized_names[-1])
    for tokens in tokenized_names:
        if tokens != ("background",):
            common_tokens &= set(tokens)

    best_indices = np.full(len(names), -1)
    for spelling in spellings:
        tokenized_regions = [_tokenize_name(name) for name in spelling]
        prefixes = common_tokens.difference(*tokenized_regions)
        stripped_names = [_remove_tokens(tokens, prefixes) for tokens in tokenized_names]
        for to_key in (tuple, _sort_tokens, "".join):
            if len(set(map(to_key, tokenized_regions))) < len(set(tokenized_regions)):
                continue  # this key would merge distinct regions
            region_keys = _enumerate_occurrences(map(to_key, tokenized_regions))
            name_keys = _enumerate_occurrences(map(to_key, stripped_names))
            index_by_key = {key: index for index, key in enumerate(region_keys)}
            indices = np.array([index_by_key.get(key, -1) for key in name_keys])
            if (indices >= 0).sum() > (best_indices >= 0).sum():
                best_indices = indices
    return best_indices


def _tokenize_name(name: str) -> Tokens:
    name = re.sub(r"^(?:np\.\w+\()?b?(['\"])(.*)\1\)?$", r"\2", name)  # Python's repr of a label
    name = re.sub(r"^x(?=\d)", "", name.casefold())  # R and MATLAB prefix a leading digit
    tokens = (_HEMISPHERE_TOKENS.get(token, token) for token in re.findall(r"[^\W_]+", name))
    return tuple(
        re.sub(r"^0+(?=\d+$)", "", token) for token in tokens if token not in _IGNORED_TOKENS
    )


def _remove_tokens(tokens: Tokens, excluded: set[str]) -> Tokens:
    return tuple(token for token in tokens if token not in excluded)


def _sort_tokens(tokens: Tokens) -> Tokens:
    return tuple(sorted(tokens))


def _enumerate_occurrences(keys: Iterable[Hashable]) -> list[tuple[Hashable, int]]:
    """Pair each key with its occurrence number, which makes repeated keys distinct."""
    counts: Counter[Hashable] = Counter()
    numbered_keys = []
    for key in keys:
        counts[key] += 1
        numbered_keys.append((key, counts[key]))
    return numbered_keys
