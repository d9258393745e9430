"""A Flask application on the CloudEvents SDK."""

import json

from cloudevents.http import from_http
from flask import Flask, request

app = Flask(__name__)


@app.post("/")
def handle():
    event = from_http(request.headers, request.get_data())
    print(json.dumps({**event.get_attributes(), "data": event.data or None}))
    return "", 204
