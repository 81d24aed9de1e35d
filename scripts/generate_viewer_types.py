"""Write the TypeScript declarations of the viewer's request and response models. `make lint` runs this."""

import importlib
import json
import pkgutil
import subprocess
from pathlib import Path

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from acinus.viewer import schemas
from acinus.viewer.schemas.base import RequestModel, ResponseModel

REPOSITORY_DIRECTORY = Path(__file__).parents[1]
OUTPUT_PATH = REPOSITORY_DIRECTORY / "src/acinus/viewer/static/api/schemas.d.ts"
GENERATOR_PATH = REPOSITORY_DIRECTORY / "node_modules/.bin/json2ts"


class UntitledFieldSchemaGenerator(GenerateJsonSchema):
    """Omits the titles of fields, each of which would become a type alias."""

    def field_title_should_be_set(self, schema):
        return False


def build_json_schema():
    """Return a JSON Schema that defines every model in `acinus.viewer.schemas`."""
    for module in pkgutil.iter_modules(schemas.__path__, f"{schemas.__name__}."):
        importlib.import_module(module.name)
    models = [(model, "validation") for model in find_subclasses(RequestModel)]
    models += [(model, "serialization") for model in find_subclasses(ResponseModel)]
    references, schema = models_json_schema(models, schema_generator=UntitledFieldSchemaGenerator)
    return schema | {"title": "Message", "anyOf": list(references.values())}


def find_subclasses(base_class):
    """Yield the direct and indirect subclasses of `base_class`."""
    for subclass in base_class.__subclasses__():
        yield subclass
        yield from find_subclasses(subclass)


def main():
    command = [GENERATOR_PATH, "--output", OUTPUT_PATH]
    subprocess.run(command, input=json.dumps(build_json_schema()), text=True, check=True)


if __name__ == "__main__":
    main()
