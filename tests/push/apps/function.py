"""A function for the Functions Framework."""

import json

import functions_framework


@functions_framework.cloud_event
def handle(event):
    print(json.dumps({**event.get_attributes(), "data": event.data or None}))
