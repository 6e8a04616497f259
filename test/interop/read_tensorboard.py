"""Prints, as JSON, every scalar that TensorBoard's own reader finds in a folder: by tag, a list of steps and values.
Values are text, since JSON has no NaN."""

import json
import sys

from tensorboard.backend.event_processing.event_accumulator import SCALARS, EventAccumulator

reader = EventAccumulator(sys.argv[1], size_guidance={SCALARS: 0}).Reload()
spelt = {
    tag: [[event.step, json.dumps(event.value)] for event in reader.Scalars(tag)] for tag in reader.Tags()[SCALARS]
}
print(json.dumps(spelt))
