#!/bin/sh
# Installs the packages in dist/ and makes a decision with each. It needs only Python and Node.
set -eu
dist=$PWD/dist
cd "$(mktemp -d)"

python -m pip install --no-index --only-binary :all: --find-links "$dist" --target . tidegate
python -c 'import tidegate; hit = tidegate.Limiter("1/day").hit; assert hit("a") and not hit("a")'

npm install --prefix . --offline --ignore-scripts "$dist"/*.tgz
node -e 'const limiter = new (require("tidegate").Limiter)("1/day");
  assert(limiter.isAllowed("a") && !limiter.isAllowed("a"))'
