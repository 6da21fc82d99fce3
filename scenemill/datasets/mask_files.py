"""The reader of all formats that have one mask file per image."""

import re
from pathlib import Path

from scenemill.core.label_sets import BUILT_IN_LABEL_SETS
from scenemill.core.labels import LabelSet
from scenemill.core.masks import MaskEncoding
from scenemill.datasets.dataset import ImageMaskPair, SplitContents
from scenemill.datasets.declarations import CLASS_FILES, Declaration, find_declaration
from scenemill.datasets.defects import drop_mismatched_sizes, report_skipped_files
from scenemill.datasets.files import IMAGE_EXTENSIONS, describe_files, get_only_file, list_files
from scenemill.datasets.layouts import SplitLocation
from scenemill.datasets.mask_inspection import MaskSample
from scenemill.datasets.pairing import (
    FilesByName,
    MaskVariant,
    find_mask_variants,
    group_files_by_name,
    looks_like_mask,
    separate_masks,
    strip_role_prefixes,
)
from scenemill.errors import InputError
from scenemill.runtime.progress import logger

_TRAIN_ID_REMEDY = "rename them to end in _gtFine_labelTrainIds, or declare their classes in labels.yaml"

type _Choice = tuple[int, MaskVariant, MaskSample, MaskEncoding]
"""The first item is the number of classes in the sample, or 0 if the encoding does not fit it."""


def read_mask_files(
    root: Path, location: SplitLocation, convention: Declaration | None, labels: LabelSet | None, prefer_labels: bool
) -> SplitContents:
    """`convention` is the format's encoding, which applies unless a class file or `labels` declares another."""
    variants = _list_variants(location)
    directories = [root, location.images, location.images.parent] if location.images != root else [root]
    declaration = find_declaration([*directories, *(part.images.parent for part in location.parts)])
    if declaration and prefer_labels and labels not in (None, declaration.labels):
        logger.warning("%s declares the classes, so --labels is not used", declaration.path)
    declaration = declaration or _choose_declaration(variants, convention, labels, prefer_labels)
    choice = _choose_variant(variants, declaration) if declaration else None
    if not declaration or not choice:
        raise InputError(
            f"{root}: needs a label set for masks such as {min(variants[0].masks.values())[0].name}; "
            f"pass --labels, or add one of {', '.join(CLASS_FILES)}"
        )
    _, variant, sample, encoding = choice
    listed_names = location.read_listed_names()
    pairs, skipped = [], {}
    for name in sorted(variant.images.keys() | variant.masks.keys() | (listed_names or set())):
        if listed_names is not None and name not in listed_names:
            continue
        image, mask = (
            get_only_file(files[name]) if name in files else None for files in (variant.images, variant.masks)
        )
        if image and mask:
            pairs.append(ImageMaskPair(name, image, mask))
        else:
            skipped[image or mask or location.images / name.lstrip("/")] = "has no mask" if image else "has no image"
    pairs = drop_mismatched_sizes(pairs, skipped)
    report_skipped_files(root, len(pairs), skipped)
    encoding = sample.validate_encoding(encoding, _TRAIN_ID_REMEDY)
    metadata_files = [path for path in (declaration.path, location.list_path) if path]
    return SplitContents(
        location.split, pairs, declaration.labels, encoding, skipped, metadata_files, declaration.licence
    )


def _list_variants(location: SplitLocation) -> list[MaskVariant]:
    images: FilesByName = {}
    masks: FilesByName = {}
    for prefix, part in location.list_parts():
        assert part.masks
        image_paths = list_files(part.images, IMAGE_EXTENSIONS)
        if part.masks == part.images:
            image_paths, mask_paths = separate_masks(part.images, image_paths)
        else:
            mask_paths = list_files(part.masks, IMAGE_EXTENSIONS)
        images |= group_files_by_name(part.images, image_paths, prefix)
        masks |= group_files_by_name(part.masks, mask_paths, prefix)
    if not masks:
        found = f"{location.images}: has {describe_files(location.images)}"
        if images and looks_like_mask(min(images.values())[0]):
            raise InputError(f"{found}, which seem to be masks without their images; export the images too")
        raise InputError(
            f"{found}, but no masks. Looked for them beside the images, in directories such as masks/, labels/, "
            "ann_dir/ and gtFine/, and in COCO and labelme JSON; add masks, or use the images as unlabelled ones"
        )
    variants = find_mask_variants(images, masks)
    if variants := variants or find_mask_variants(strip_role_prefixes(images), strip_role_prefixes(masks)):
        return variants
    examples = f"images such as {min(images.values())[0].name}" if images else describe_files(location.images)
    raise InputError(
        f"{location.images}: has {examples}, but none pairs with the {len(masks)} masks such as "
        f"{min(masks.values())[0]}; give an image and its mask the same subdirectory and name, "
        "apart from a constant ending"
    )


def _choose_declaration(
    variants: list[MaskVariant], convention: Declaration | None, labels: LabelSet | None, prefer_labels: bool
) -> Declaration | None:
    """`labels` may describe the masks, or be the set to which a job converts a public dataset. The masks decide."""
    if not labels:
        return convention
    declaration = Declaration.from_label_set(labels)
    conventional_choice = _choose_variant(variants, convention) if convention else None
    if not convention or not conventional_choice:
        return declaration
    if labels == convention.labels:
        return convention
    if not conventional_choice[0]:
        return declaration
    is_built_in = labels in BUILT_IN_LABEL_SETS.values()
    if is_built_in and not prefer_labels:
        return convention
    declared_choice = _choose_variant(variants, declaration)
    if declared_choice and declared_choice[0]:
        logger.info("Reading the masks as label set %s, not as %s", labels.name, convention.labels.name)
        return declaration
    # A label set that neither fits the masks nor is a coarsening of the convention is a faulty declaration.
    return convention if is_built_in or not convention.labels.find_split_classes(labels) else declaration


def _choose_variant(variants: list[MaskVariant], declaration: Declaration) -> _Choice | None:
    """Of the variants with the preferred suffix, return the one in which the most classes occur."""
    for suffix_pattern, encoding in declaration.encodings.items():
        choices = []
        for variant in variants:
            if re.fullmatch(suffix_pattern, variant.suffix, re.IGNORECASE):
                sample = MaskSample.from_paths([variant.masks[name][0] for name in variant.paired_names])
                choices.append((sample.count_classes(encoding), variant, sample, encoding))
        if choices:
            return max(choices, key=lambda choice: (choice[0], "color" not in choice[1].suffix.lower()))
    return None
