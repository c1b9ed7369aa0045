#!/usr/bin/env bash
# Check the ways in from a clean clone, outside the checkout: the README's two commands, a wheel with no MPI,
# and a git install. With --suite PYTHON MPI, run the tests on that Python and that MPI (mpich or openmpi).
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export MPICPAB_DATA=${MPICPAB_DATA:-$(cd "$(dirname "$0")/../.." && pwd)/shared/data}
git clone --quiet "$(dirname "$0")/.." "$work/clone"
cd "$work/clone"

if [[ ${1:-} == --suite ]]; then
    "$2" -m venv "$work/env"
    "$work/env/bin/pip" install --quiet ".[test]" "$3"
    "$work/env/bin/python" -m pytest
    exit
fi

grep '^python3 -m venv' README.md | while read -r command; do bash -ec "$command" < /dev/null; done

cd "$work"
python3 -m venv env
. env/bin/activate
pip wheel --quiet --no-deps ./clone
pip install --quiet ./mpicpab-*.whl
python -m mpicpab.infer --out alone.h5
python -m mpicpab.report alone.h5 --out report.html
pip uninstall --quiet --yes mpicpab
pip install --quiet "git+file://$work/clone" mpich
mpirun -n 2 python -m mpicpab.infer --out two.h5
