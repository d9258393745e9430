python3 -m venv .
# Without its symbols, a debug build is far quicker to compress.
strip -o sidecar "${OUTRIGGER_BINARY:-$ROOT/target/debug/outrigger}"
grep -E '^(grpcio|protobuf|hatchling|opentelemetry-api|opentelemetry-sdk|pydantic|pytest)==' "$ROOT/scripts/requirements.txt" >pins
export PIP_CONSTRAINT="$PWD/pins"
OUTRIGGER_BINARY="$PWD/sidecar" bin/pip wheel --quiet --no-deps "$ROOT"/clients/{python,python-binary}
bin/pip install --quiet --no-compile opentelemetry-sdk pytest \
  ./outrigger_sidecar-*.whl "$(echo ./outrigger-*.whl)[opentelemetry,pydantic,sidecar]"
rm sidecar ./*.whl
test -f lib/python*/site-packages/outrigger/py.typed
cp "$ROOT"/examples/python/*.{py,toml} "$ROOT/tests/clients/worker.py" .
readme_block python python >readme.py
awk '$0 == "```" { inside = 0 } inside; $0 == "```python" { inside = ++blocks == 2 }' "$ROOT/clients/python/README.md" >readme_asyncio.py
program example bin/python threads.py
program example-asyncio bin/python tasks.py
program readme bin/python readme.py
program readme-asyncio bin/python readme_asyncio.py
# This one must find the sidecar that the wheel has brought.
program kit env -u OUTRIGGER_BINARY bin/python -m pytest --quiet -p no:cacheprovider test_billing.py
program kit-asyncio bin/python -m pytest --quiet -p no:cacheprovider test_billing_asyncio.py
program worker bin/python worker.py threads
program worker-asyncio bin/python worker.py asyncio
