// Requests to the server, and the reader's name.

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export async function sendRequest(path, options) {
  let response;
  try {
    response = await fetch(path, options);
  } catch {
    throw new ApiError("the server does not respond", 0);
  }
  if (response.ok || response.status === 304) return response;
  const isJson = response.headers.get("content-type")?.includes("json");
  throw new ApiError(isJson ? (await response.json()).error : await response.text(), response.status);
}

/** GET `path`, or POST `body` to it. */
export async function requestJson(path, body) {
  const headers = { "content-type": "application/json" };
  return (await sendRequest(path, body && { method: "POST", headers, body: JSON.stringify(body) })).json();
}

export async function decodeImage(dataUrl) {
  const image = new Image();
  image.src = dataUrl;
  await image.decode();
  return image;
}

const readerButton = document.querySelector("#reader");
const showReader = () => (readerButton.textContent = localStorage.getItem("reader") ?? "Set reader");

async function promptForReader() {
  const dialog = document.querySelector("#reader-dialog");
  const input = document.querySelector("#reader-name");
  input.value = localStorage.getItem("reader") ?? "";
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  if (dialog.returnValue) localStorage.setItem("reader", input.value.trim());
  showReader();
}

export async function requireReader() {
  if (!localStorage.getItem("reader")) await promptForReader();
  if (!localStorage.getItem("reader")) throw new Error("changes need a reader's name");
  return localStorage.getItem("reader");
}

readerButton.addEventListener("click", promptForReader);
addEventListener("storage", showReader);
showReader();
