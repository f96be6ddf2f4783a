"""Reading the API's answers."""

import json


def refusal(response):
    """The status and the field of an error, which must have the one shape."""
    (error,) = response.json().values()
    assert error.keys() == {"code", "message", "field"}
    return response.status_code, error["field"]


def entries(response):
    """Each entry of a stream, as it arrives."""
    assert response.status_code == 200
    id = None
    for line in response.iter_lines():
        name, _, value = line.partition(": ")
        id = value if name == "id" else id
        if name == "data":
            entry = json.loads(value)
        elif not line and id:
            assert id == str(entry["cursor"])
            id = None
            yield entry


def told(found):
    return [(each["kind"], each["value"]) for each in found if each["kind"] != "attempt"]
