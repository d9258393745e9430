"""A Dapr subscriber. An order's data says how to answer it."""

import json
import os
from typing import Annotated

from dapr.ext.fastapi import DaprApp
from fastapi import Body, FastAPI

app = FastAPI()
dapr = DaprApp(app)


@dapr.subscribe(pubsub="kafka", topic=os.environ["ORDERS"], dead_letter_topic=os.environ["DEAD"])
async def order(event: Annotated[dict, Body()]):
    print(json.dumps(event))
    if event["data"] == "raise":
        raise ValueError("the order cannot be billed")
    return {"status": event["data"]}


@dapr.subscribe(pubsub="kafka", topic=os.environ["RAW"], metadata={"rawPayload": "true"})
async def raw(event: Annotated[dict, Body()]):
    print(json.dumps(event))
