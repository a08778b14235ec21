# Starts Postgres from the official image, or from any other that has Debian's packages. Arguments go to the server.
set -eu
for folder in /usr/lib/postgresql/*/bin; do PATH=$PATH:$folder; done

if [ ! -d "$PGDATA" ]; then
  # Made aside and renamed, so that a start that is cut short leaves no half-made database.
  rm -rf "$PGDATA.new"
  initdb --pgdata "$PGDATA.new" --username postgres --encoding UTF8 --no-locale \
    --auth-local peer --auth-host scram-sha-256 >/dev/null
  echo "host all all all scram-sha-256" >>"$PGDATA.new/pg_hba.conf"
  echo "CREATE DATABASE delayq" | postgres --single -D "$PGDATA.new" -c exit_on_error=on postgres >/dev/null
  mv "$PGDATA.new" "$PGDATA"
fi

chmod 700 "$PGDATA"            # fsGroup opens it to the group, which Postgres refuses.
rm -f "$PGDATA/postmaster.pid" # Left by a crash; in a new container its pid may be any process's.

# Set at every start, so that a Secret that was lost and made again still opens the volume.
printf "ALTER ROLE postgres PASSWORD '%s'\n" "$(printf %s "$PASSWORD" | sed "s/'/''/g")" |
  postgres --single -c exit_on_error=on -c log_min_error_statement=panic "$@" postgres >/dev/null
unset PASSWORD
exec postgres -c listen_addresses='*' "$@"
