# Prints a package's name with the version that the library's lock file has.
locked() {
  echo "$1@$(node -p "require('$ROOT/clients/node/package-lock.json').packages['node_modules/$1'].version")"
}

echo '{}' >package.json
npm install --prefer-offline --no-audit --no-fund "./$(npm pack --silent "$ROOT/clients/node")" "$(locked zod)"
cp "$ROOT"/examples/node/{consumer.mjs,billing.test.mjs,billing.toml} .
readme_block node js >readme.mjs
program example node consumer.mjs
program readme node readme.mjs
program kit node --test billing.test.mjs

# The worker has a copy of its own, so that the programs above show that the library runs without OpenTelemetry.
mkdir traced
cp -r package.json package-lock.json node_modules ./*.tgz "$ROOT/tests/clients/worker.mts" traced
(
  cd traced
  npm install --prefer-offline --no-audit --no-fund "$(locked @opentelemetry/api)" "$(locked @opentelemetry/sdk-trace-node)"
  "$ROOT/clients/node/node_modules/.bin/tsc" --strict --target es2022 --module nodenext --types node worker.mts
)
program worker node traced/worker.mjs
