echo '{}' >package.json
npm install --prefer-offline --no-audit --no-fund "./$(npm pack --silent "$ROOT/clients/node")"
cp "$ROOT/examples/node/consumer.mjs" "$ROOT/tests/clients/worker.mts" .
"$ROOT/clients/node/node_modules/.bin/tsc" --strict --target es2022 --module nodenext --types node worker.mts
program example node consumer.mjs
program worker node worker.mjs
