// The alarm's tones. A browser plays nothing until the user has touched the page.

const FREQUENCIES_HZ = [780, 520]; // a low square wave wakes sleepers better than a high beep
const ALARM_TONE_SECONDS = 0.3;
const TEST_TONE_SECONDS = 0.15;
const GAIN = 0.6;

/** @type {AudioContext | null} */
let audioContext = null;
let toneCount = 0;

export function isSoundEnabled() {
  return audioContext?.state === "running";
}

/** Allow sound. The promise stays pending until this is called from a click or a key press. */
export function enableSound() {
  const audioSession = Reflect.get(navigator, "audioSession");
  if (audioSession) audioSession.type = "playback"; // overrides an iPhone's mute switch
  audioContext ??= new AudioContext();
  return audioContext.resume();
}

/** Allow sound, and confirm it with a short tone. */
export function playTestTone() {
  enableSound().then(() => playTone(FREQUENCIES_HZ[1], TEST_TONE_SECONDS));
}

/** Play the next of the alarm's alternating tones. */
export function playAlarmTone() {
  playTone(FREQUENCIES_HZ[toneCount++ % FREQUENCIES_HZ.length], ALARM_TONE_SECONDS);
}

/**
 * @param {number} frequency In Hz.
 * @param {number} seconds
 */
function playTone(frequency, seconds) {
  if (audioContext?.state !== "running") return;
  const oscillator = new OscillatorNode(audioContext, { type: "square", frequency });
  oscillator.connect(new GainNode(audioContext, { gain: GAIN })).connect(audioContext.destination);
  oscillator.start();
  oscillator.stop(audioContext.currentTime + seconds);
  navigator.vibrate?.(1000 * seconds);
}
