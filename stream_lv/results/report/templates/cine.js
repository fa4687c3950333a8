const cine = document.getElementById("cine");
const frames = [...document.querySelectorAll("defs > g")];
const [button, slider, toggle] = cine.querySelectorAll("button, input");
let timer = null;

// Each frame has a layer of its own. Pointing one layer at each in turn reloads the image, which flickers.
const placeholder = cine.querySelector("use");
const layers = frames.map((frame) => {
  const layer = placeholder.cloneNode();
  layer.setAttribute("href", `#${frame.id}`);
  return layer;
});
placeholder.replaceWith(...layers);

function showFrame(position) {
  const frame = frames[position];
  slider.value = position;
  layers.forEach((layer, n) => { layer.style.visibility = n === position ? "" : "hidden"; });
  cine.querySelector("output").textContent = frame.dataset.label;
  document.getElementById("cursor")?.setAttribute("transform", `translate(${frame.dataset.position})`);
}

function setPlaying(playing) {
  clearInterval(timer);
  timer = playing ? setInterval(() => showFrame((slider.valueAsNumber + 1) % frames.length), cine.dataset.intervalMs) : null;
  button.textContent = playing ? "Pause" : "Play";
}

button.onclick = () => setPlaying(timer === null);
slider.oninput = () => { setPlaying(false); showFrame(slider.valueAsNumber); };
toggle.onchange = () => {
  for (const line of document.querySelectorAll("defs path")) line.style.display = toggle.checked ? "" : "none";
};
showFrame(0);
setPlaying(!matchMedia("(prefers-reduced-motion: reduce)").matches);
