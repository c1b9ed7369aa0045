# shellcheck shell=bash
# The start of every job: the site's settings, and `launch`.

# shellcheck source=jobs/site.sh
source "${MPICPAB_SITE:-$jobs/site.sh}" || exit 2
load_environment || exit 2
read -ra launcher <<<"$MPICPAB_LAUNCHER"

# Run `python ARGUMENTS` on every rank. Afterwards `heard` names the signal that came, if one did.
launch() {
    local child
    heard=
    trap 'heard=${heard:-USR1}; kill -USR1 "$!"' USR1
    trap 'heard=TERM' TERM # SLURM sends this one to the ranks itself
    # Bash runs a trap only between commands, or while it waits for one in the background.
    "${launcher[@]}" python "$@" &
    child=$!
    while kill -0 "$child" 2>/dev/null; do
        wait "$child"
    done
    wait "$child"
}
