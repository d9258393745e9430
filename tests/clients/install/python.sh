python3 -m venv .
bin/pip wheel --quiet --no-deps "$ROOT/clients/python"
bin/pip install --quiet --no-compile --constraint <(grep -E '^(grpcio|protobuf)==' "$ROOT/scripts/requirements.txt") ./*.whl
test -f lib/python*/site-packages/outrigger/py.typed
cp "$ROOT"/examples/python/*.py "$ROOT/tests/clients/worker.py" .
program example bin/python threads.py
program example-asyncio bin/python tasks.py
program worker bin/python worker.py threads
program worker-asyncio bin/python worker.py asyncio
