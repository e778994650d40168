// Taking a photo. Nothing mirrors it, in the preview or in the file.

import { getElement, getText, showToast } from "./dom.js";
import { registerHandlers } from "./events.js";
import { addFilesToPage } from "./shell.js";

/** @type {WeakSet<File>} */
const capturedFrames = new WeakSet();

/** Return the rear camera's stream, or null if there is none or it is not allowed. */
export async function openCamera() {
  const video = { facingMode: "environment", width: { ideal: 2560 } };
  return (await navigator.mediaDevices?.getUserMedia({ video }).catch(() => null)) ?? null;
}

/** @param {MediaStream | null} stream */
export function closeCamera(stream) {
  stream?.getTracks().forEach((track) => track.stop());
}

export function getCameraRefusedText() {
  return getText("refused", "", getElement("#camera"));
}

/**
 * Return the current frame of `video` as a JPEG file, or null if it has none yet.
 * @param {HTMLVideoElement} video
 */
export async function captureFrame(video) {
  if (!video.videoWidth) return null;
  const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight);
  canvas.getContext("2d")?.drawImage(video, 0, 0);
  const name = `camera-${new Date().toISOString().replace(/\D/g, "").slice(0, 14)}.jpg`;
  const file = new File([await canvas.convertToBlob({ type: "image/jpeg", quality: 0.95 })], name);
  capturedFrames.add(file);
  return file;
}

/**
 * Return whether `captureFrame` made `file`, whose `lastModified` is then its capture time.
 * @param {File} file
 */
export function isCapturedFrame(file) {
  return capturedFrames.has(file);
}

async function openCameraDialog() {
  // A phone's own camera app focuses better, gives the full size, and needs no HTTPS.
  if (matchMedia("(pointer: coarse)").matches || !navigator.mediaDevices) return getElement("#capture").click();
  const stream = await openCamera();
  if (!stream) return showToast(getCameraRefusedText(), { isError: true });
  const dialog = getElement("#camera", HTMLDialogElement);
  getElement("video", HTMLVideoElement, dialog).srcObject = stream;
  dialog.onclose = () => closeCamera(stream);
  dialog.showModal();
}

async function takePhoto() {
  const file = await captureFrame(getElement("#camera video", HTMLVideoElement));
  if (!file) return;
  getElement("#camera", HTMLDialogElement).close();
  addFilesToPage([file]);
}

registerHandlers({ actions: { openCameraDialog, takePhoto } });
