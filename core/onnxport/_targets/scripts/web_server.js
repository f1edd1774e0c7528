// The worker that holds onnxruntime-web. It speaks the protocol of _workers/server.py.
"use strict";
const fs = require("fs");
const path = require("path");

console.log = console.info = console.debug = console.error; // Nothing else may land among the replies.
const ort = require(path.join(process.argv[2], "node_modules", "onnxruntime-web"));
ort.env.wasm.numThreads = 1;
ort.env.logLevel = "error";

const ARRAYS = {
  bool: Uint8Array, uint8: Uint8Array, int8: Int8Array, uint16: Uint16Array, int16: Int16Array,
  uint32: Uint32Array, int32: Int32Array, uint64: BigUint64Array, int64: BigInt64Array,
  float16: Uint16Array, float32: Float32Array, float64: Float64Array,
};

function readBytes(count) {
  const bytes = new Uint8Array(count);
  for (let done = 0; done < count; ) {
    const read = fs.readSync(0, bytes, done, count - done);
    if (!read) process.exit(0);
    done += read;
  }
  return bytes;
}

function readLine() {
  const bytes = [];
  for (let byte; (byte = readBytes(1)[0]) !== 10; ) bytes.push(byte);
  return JSON.parse(Buffer.from(bytes).toString());
}

function writeBytes(bytes) {
  for (let done = 0; done < bytes.length; ) done += fs.writeSync(1, bytes, done);
}

function reply(message, tensors = []) {
  const arrays = tensors.map((tensor) => ({ shape: tensor.dims, dtype: tensor.type }));
  writeBytes(Buffer.from(JSON.stringify({ ...message, arrays }) + "\n"));
  for (const { data } of tensors) writeBytes(new Uint8Array(data.buffer, data.byteOffset, data.byteLength));
}

function tensorOf({ dtype, shape }, bytes) {
  if (!(dtype in ARRAYS)) throw new Error(`it takes no inputs in ${dtype}`);
  return new ort.Tensor(dtype, new ARRAYS[dtype](bytes.buffer), shape);
}

function load({ path: file, data }) {
  const externalData = data.map((name) => ({ path: name, data: fs.readFileSync(path.join(path.dirname(file), name)) }));
  return ort.InferenceSession.create(fs.readFileSync(file), { executionProviders: ["wasm"], externalData });
}

async function answer(request, contents, sessions) {
  for (const number of request.release) {
    await sessions.get(number)?.release();
    sessions.delete(number);
  }
  if (request.session === undefined) return [];
  if (!sessions.has(request.session)) sessions.set(request.session, await load(request));
  if (!request.run) return [];
  const feeds = request.arrays.map((header, index) => [header.name, tensorOf(header, contents[index])]);
  const results = await sessions.get(request.session).run(Object.fromEntries(feeds));
  return request.outputs.map((name) => results[name]);
}

async function serve() {
  const sessions = new Map();
  reply({ version: ort.env.versions.web, devices: ["cpu"] });
  for (;;) {
    const request = readLine();
    const contents = request.arrays.map((header) => readBytes(header.bytes));
    try {
      reply({}, await answer(request, contents, sessions));
    } catch (error) {
      reply({ error: String(error.message ?? error) });
    }
  }
}

serve();
