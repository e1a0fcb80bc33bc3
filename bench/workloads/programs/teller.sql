-- pgbench's TPC-B transaction and 200 of its select-only reads, in one round trip, which is what
-- the emulator can afford.
\set accounts 100000 * :scale
\set aid random(1, :accounts)
\set bid random(1, :scale)
\set tid random(1, 10 * :scale)
\set delta random(-5000, 5000)
\set stride random(1, :accounts)
\startpipeline
UPDATE pgbench_accounts SET abalance = abalance + :delta WHERE aid = :aid;
UPDATE pgbench_tellers SET tbalance = tbalance + :delta WHERE tid = :tid;
UPDATE pgbench_branches SET bbalance = bbalance + :delta WHERE bid = :bid;
INSERT INTO pgbench_history (tid, bid, aid, delta, mtime) VALUES (:tid, :bid, :aid, :delta, now());
SELECT sum(abalance) FROM pgbench_accounts
WHERE aid = ANY(ARRAY(SELECT (:aid + n * :stride) % :accounts + 1 FROM generate_series(0, 199) n));
\endpipeline
