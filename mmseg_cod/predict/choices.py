"""The values of ``--save``, ``--engine`` and ``--precision``. The argument parsers import no libraries."""

OUTPUT_KINDS = ("map", "mask", "overlay", "cutout", "attention")
SURVEY_KINDS = ("csv", "coco", "megadetector", "crops", "gallery")
ENGINES = ("auto", "openvino", "torch")
PRECISIONS = ("auto", "float32", "bfloat16")
