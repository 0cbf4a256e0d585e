"""The HTTP routes. They are private to the page.

GET     /                                 the page
POST    /uploads?name=                    the file as the body -> its id
DELETE  /uploads/ID
GET     /uploads/ID/source                a preview of the image
GET     /uploads/ID/objects?SETTINGS      its size and objects
GET     /uploads/ID/preview?SETTINGS      a preview of the output ``kind``
GET     /uploads/ID/output?SETTINGS       the output ``kind`` at full size
GET     /uploads/ID/close-up?SETTINGS     the region around ``box``
POST    /archive?SETTINGS                 a JSON list of files -> a ZIP file
"""

import mimetypes
from collections.abc import Callable
from pathlib import Path
from typing import Any

from flask import Flask, Response, abort, render_template, request, stream_with_context
from werkzeug.exceptions import HTTPException

from mmseg_cod.checkpoints.bundled import list_bundled_models
from mmseg_cod.io.errors import CODError
from mmseg_cod.predict.objects import Box
from mmseg_cod.predict.predictor import Predictor
from mmseg_cod.predict.web_ui.archive import ArchiveEntry, stream_archive
from mmseg_cod.predict.web_ui.models import ModelCache, ModelLoadError
from mmseg_cod.predict.web_ui.previews import EncodedImage
from mmseg_cod.predict.web_ui.results import ResultService, Settings
from mmseg_cod.predict.web_ui.security import add_request_guards
from mmseg_cod.predict.web_ui.storage import MissingUploadError, UploadStorage
from mmseg_cod.predict.windows import MIN_OBJECT_SIZE

MAX_UPLOAD_BYTES = 500_000_000
_MAX_FILE_COUNT = 500
_MAX_PAGE_STORAGE_FRACTION = 0.75  # an archive requires all uploads of a page, and one map, in the storage at once
_MAX_ARCHIVE_REQUEST_BYTES = 2_000_000
_VIEW_DESCRIPTIONS = {
    "overlay": "The image, with the objects tinted and outlined.",
    "mask": "White above the threshold, and black elsewhere.",
    "map": "The probability of each pixel, from black (0) to white (1). It ignores the threshold.",
    "cutout": "The objects on a transparent background.",
}


def _parse_parameter(name: str, parse: Callable[[str], Any], is_valid: Callable[[Any], bool], expected: str) -> Any:
    text = request.args.get(name, "")
    try:
        if is_valid(value := parse(text)):
            return value
    except ValueError:
        pass
    abort(400, f"{name} must be {expected}, not {text!r}.")


def _parse_settings(models: list[str]) -> Settings:
    return Settings(
        _parse_parameter("model", str, models.__contains__, f"one of {', '.join(models)}"),
        _parse_parameter(
            "min_object_size",
            lambda text: int(text) if text else None,
            lambda size: size is None or size >= MIN_OBJECT_SIZE,
            f"empty or at least {MIN_OBJECT_SIZE}",
        ),
        _parse_parameter("threshold", float, lambda threshold: 0 <= threshold <= 1, "from 0 to 1"),
    )


def _parse_kind() -> str:
    return _parse_parameter("kind", str, _VIEW_DESCRIPTIONS.__contains__, f"one of {', '.join(_VIEW_DESCRIPTIONS)}")


def _parse_box() -> Box:
    values = _parse_parameter(
        "box",
        lambda text: [int(value) for value in text.split(",")],
        lambda values: len(values) == 4 and min(values) >= 0,
        "X,Y,WIDTH,HEIGHT in pixels",
    )
    return Box(*values)


def _parse_archive_entries() -> list[ArchiveEntry]:
    request.max_content_length = _MAX_ARCHIVE_REQUEST_BYTES
    try:
        entries = [
            ArchiveEntry(str(item["name"]), item["id"] and str(item["id"]), item["error"]) for item in request.json
        ]
    except (KeyError, TypeError):
        entries = []
    if not 0 < len(entries) <= _MAX_FILE_COUNT:
        abort(400, f"The body must list 1 to {_MAX_FILE_COUNT} objects with the keys name, id and error.")
    return entries


def _add_error_handlers(app: Flask) -> None:
    """Statuses 410, 422 and 500 concern one upload. The page reports any other error for all of them."""
    app.register_error_handler(CODError, lambda error: ({"error": str(error)}, 422))
    app.register_error_handler(MissingUploadError, lambda error: ({"error": "No such upload.", "ids": error.args}, 410))
    app.register_error_handler(ModelLoadError, lambda error: ({"error": str(error)}, 503))
    app.register_error_handler(
        OSError, lambda error: ({"error": f"The server's temporary directory failed: {error.strerror}."}, 507)
    )
    app.register_error_handler(500, lambda _: ({"error": "Internal error. The server's terminal has details."}, 500))
    app.register_error_handler(HTTPException, lambda error: ({"error": error.description}, error.code))


def _abort_if_disconnected() -> None:
    if request.environ.get("waitress.client_disconnected", bool)():
        abort(408, "The client disconnected.")


def _build_image_response(image: EncodedImage) -> Response:
    return Response(image.content, mimetype=image.media_type)


def build_app(
    storage: UploadStorage, host: str, model: str, predictor: Predictor, load_predictor: Callable[[str], Predictor]
) -> Flask:
    """Build the WSGI application.

    Args:
        storage: Holds the uploads.
        host: The address or name that the server listens on.
        model: The name or path of the initial model.
        predictor: That model. Its threshold and ``min_object_size`` are the page's initial values.
        load_predictor: Loads another bundled model by name. Only the most recent one stays in memory.
    """
    encoders = {name: entry["encoder"] for name, entry in list_bundled_models().items()}
    models = list(dict.fromkeys([*encoders, model]))
    service = ResultService(storage, ModelCache(model, predictor, load_predictor).get_predictor, _abort_if_disconnected)

    mimetypes.add_type("text/javascript", ".js")  # the Windows registry may map it to text/plain
    app = Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = MAX_UPLOAD_BYTES
    add_request_guards(app, host)
    _add_error_handlers(app)

    @app.get("/")
    def get_page() -> str:
        return render_template(
            "index.html",
            model_labels={name: Path(name).name for name in models},
            initial_model=model,
            encoders=encoders,
            predictor=predictor,
            view_descriptions=_VIEW_DESCRIPTIONS,
            min_object_size=MIN_OBJECT_SIZE,
            max_upload_bytes=MAX_UPLOAD_BYTES,
            max_file_count=_MAX_FILE_COUNT,
            max_total_bytes=int(storage.max_bytes * _MAX_PAGE_STORAGE_FRACTION),
        )

    @app.post("/uploads")
    def add_upload() -> dict[str, str]:
        return {"id": service.add_upload(request.args["name"], request.stream)}

    @app.delete("/uploads/<upload_id>")
    def remove_upload(upload_id: str) -> tuple[str, int]:
        storage.remove_upload(upload_id)
        return "", 204

    @app.get("/uploads/<upload_id>/source")
    def get_source_preview(upload_id: str) -> Response:
        return _build_image_response(service.encode_source_preview(upload_id))

    @app.get("/uploads/<upload_id>/objects")
    def get_objects(upload_id: str) -> dict[str, Any]:
        settings = _parse_settings(models)
        record, size_note = service.build_record(upload_id, settings), service.get_size_note(upload_id, settings)
        objects = [{"box": item.box, "confidence": item.confidence} for item in record.objects]
        return {"width": record.width, "height": record.height, "objects": objects, "sizeNote": size_note}

    @app.get("/uploads/<upload_id>/preview")
    def get_output_preview(upload_id: str) -> Response:
        return _build_image_response(service.encode_output_preview(upload_id, _parse_settings(models), _parse_kind()))

    @app.get("/uploads/<upload_id>/output")
    def get_output(upload_id: str) -> Response:
        return Response(service.encode_output(upload_id, _parse_settings(models), _parse_kind()), mimetype="image/png")

    @app.get("/uploads/<upload_id>/close-up")
    def get_close_up(upload_id: str) -> Response:
        return _build_image_response(service.encode_close_up(upload_id, _parse_settings(models), _parse_box()))

    @app.post("/archive")
    def get_archive() -> Response:
        entries = _parse_archive_entries()
        if missing_ids := [entry.upload_id for entry in entries if entry.upload_id and entry.upload_id not in storage]:
            raise MissingUploadError(*missing_ids)
        chunks = stream_archive(service, entries, _parse_settings(models), _parse_kind())
        return Response(stream_with_context(chunks), mimetype="application/zip")

    return app
