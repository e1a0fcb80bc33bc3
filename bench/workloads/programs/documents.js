// An event-loop document server. Reads a command a line and answers with a number.
const crypto = require("crypto");
const fs = require("fs");
const readline = require("readline");

const RECORD = 4096;
const PER_SEGMENT = 256;
const text = fs.readFileSync(process.argv[2]);
const tenants = new Map();

function header(segments, id) {
  return segments[Math.floor(id / PER_SEGMENT)].readUInt16LE((id % PER_SEGMENT) * RECORD);
}

const commands = {
  load(name, mib) {
    tenants.set(name, Array.from({ length: mib }, () => Buffer.from(text)));
    return mib;
  },
  // Documents with Zipf popularity, of which `top` is the most popular.
  get(name, seed, count, top) {
    const segments = tenants.get(name);
    const size = segments.length * PER_SEGMENT;
    const found = [];
    for (let i = 0; i < count; i++) {
      seed = (Math.imul(seed, 1664525) + 1013904223) >>> 0;
      const rank = Math.floor(size ** (seed / 2 ** 32)) - 1;
      found.push({ rank, version: header(segments, (top + rank) % size) });
    }
    return JSON.stringify(found).length;
  },
  sync(name) {
    const segments = tenants.get(name);
    let sum = 0;
    for (let id = 0; id < segments.length * PER_SEGMENT; id++) sum += header(segments, id);
    return sum;
  },
  expire(name, index, now) {
    const segment = tenants.get(name)[index];
    for (let at = 0; at < segment.length; at += RECORD) segment.writeUInt16LE(now % 65536, at);
    return index;
  },
  checksum() {
    const hash = crypto.createHash("md5");
    for (const segments of tenants.values()) segments.forEach((segment) => hash.update(segment));
    return hash.digest().readUInt32LE();
  },
};

readline.createInterface({ input: process.stdin }).on("line", (line) => {
  const [verb, name, ...numbers] = line.split(" ");
  fs.writeSync(1, `${commands[verb](name, ...numbers.map(Number))}\n`);
});
