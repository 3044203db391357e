// The server's audio: mono PCM16 at 24 kHz.

export const SAMPLE_RATE = 24_000;

export function toBase64(buffer) {
  const bytes = new Uint8Array(buffer);
  let text = "";
  for (let at = 0; at < bytes.length; at += 8192) text += String.fromCharCode(...bytes.subarray(at, at + 8192));
  return btoa(text);
}

export function fromBase64(text) {
  return new Int16Array(Uint8Array.from(atob(text), (char) => char.charCodeAt(0)).buffer);
}

export function wav(chunks) {
  const size = chunks.reduce((sum, chunk) => sum + chunk.byteLength, 0);
  const words = (...values) => Uint32Array.from(values);
  const pairs = (...values) => Uint16Array.from(values);
  const format = [words(16), pairs(1, 1), words(SAMPLE_RATE, 2 * SAMPLE_RATE), pairs(2, 16)];
  return new Blob(["RIFF", words(36 + size), "WAVEfmt ", ...format, "data", words(size), ...chunks], { type: "audio/wav" });
}
