#include <algorithm>

#include "base/log.h"
#include "base/platform.h"
#include "vk/core.h"
#include "vk/fork.h"

namespace pumice::gpu {
namespace {

constexpr std::string_view kWhatToInstall =
#ifdef _WIN32
    "Install your GPU's driver from its maker, which brings Vulkan with it";
#else
    "Install your GPU's driver and the Vulkan loader (on Debian or Ubuntu: apt install libvulkan1 "
    "mesa-vulkan-drivers)";
#endif
constexpr const char* kValidationLayer = "VK_LAYER_KHRONOS_validation";

struct Messages {
  std::mutex mutex;
  std::vector<std::string> list;
};

Messages& messages() {
  static auto* const all = new Messages;
  return *all;
}

thread_local bool writes_are_shared = false;

vk::Bool32 VKAPI_PTR on_message(vk::DebugUtilsMessageSeverityFlagBitsEXT /*severity*/,
                                vk::DebugUtilsMessageTypeFlagsEXT /*type*/,
                                const vk::DebugUtilsMessengerCallbackDataEXT* data,
                                void* /*user*/) {
  if (writes_are_shared && data->pMessageIdName != nullptr &&
      std::string_view(data->pMessageIdName) == "SYNC-HAZARD-WRITE-AFTER-WRITE")
    return vk::False;
  const std::scoped_lock lock(messages().mutex);
  messages().list.emplace_back(data->pMessage);
  return vk::False;
}

std::unique_ptr<Instance> create() {
  const Timed timed("creating the Vulkan instance");
  auto instance = Instance::load();
  const auto offered = instance->loader.enumerateInstanceExtensionProperties();
  std::vector<const char*> extensions;
  const auto enable = [&](const char* name) {
    const bool found = std::ranges::any_of(
        offered, [&](const auto& one) { return std::string_view(one.extensionName) == name; });
    if (found) extensions.push_back(name);
    return found;
  };
  instance->labels = enable(vk::EXTDebugUtilsExtensionName);
  const bool portability = enable(vk::KHRPortabilityEnumerationExtensionName);

  // The layer is asked for by name, so that it cannot fail to load without our knowing.
  const bool validate = !environment("PUMICE_VALIDATE").empty();
  const vk::Bool32 on = vk::True;
  const auto setting = [&](const char* name) {
    return vk::LayerSettingEXT{kValidationLayer, name, vk::LayerSettingTypeEXT::eBool32, 1, &on};
  };
  const std::array settings{setting("validate_sync"), setting("syncval_shader_accesses_heuristic")};
  const vk::LayerSettingsCreateInfoEXT layer_settings{.settingCount = settings.size(),
                                                      .pSettings = settings.data()};
  const vk::ApplicationInfo application{.pEngineName = "Pumice", .apiVersion = vk::ApiVersion13};
  try {
    instance->handle = instance->loader.createInstance(
        {.pNext = validate ? &layer_settings : nullptr,
         .flags = portability ? vk::InstanceCreateFlagBits::eEnumeratePortabilityKHR
                              : vk::InstanceCreateFlags{},
         .pApplicationInfo = &application,
         .enabledLayerCount = validate ? 1U : 0U,
         .ppEnabledLayerNames = &kValidationLayer,
         .enabledExtensionCount = static_cast<std::uint32_t>(extensions.size()),
         .ppEnabledExtensionNames = extensions.data()});
  } catch (const vk::IncompatibleDriverError&) {
    fail("there is no Vulkan driver. {}", kWhatToInstall);
  } catch (const vk::LayerNotPresentError&) {
    fail("PUMICE_VALIDATE is set, but {} cannot be loaded", kValidationLayer);
  }
  if (validate) {
    using Severity = vk::DebugUtilsMessageSeverityFlagBitsEXT;
    using Type = vk::DebugUtilsMessageTypeFlagBitsEXT;
    instance->messenger = instance->handle.createDebugUtilsMessengerEXT(
        {.messageSeverity = Severity::eWarning | Severity::eError,
         .messageType = Type::eValidation | Type::ePerformance,
         .pfnUserCallback = on_message});
  }
  return instance;
}

}  // namespace

std::unique_ptr<Instance> Instance::load() {
  refuse_bad_fork();
  watch_for_forks();
  try {
    return std::make_unique<Instance>();
  } catch (const std::runtime_error&) {
    fail("there is no Vulkan loader. {}", kWhatToInstall);
  }
}

const Instance& Instance::get() {
  refuse_bad_fork();
  // Drivers and layers have destructors of their own at exit, in an order that nobody controls.
  static const Instance* const instance = vulkan_call("start Vulkan", create).release();
  return *instance;
}

void expect_shared_writes(bool expected) { writes_are_shared = expected; }

std::vector<std::string> take_messages() {
  const std::scoped_lock lock(messages().mutex);
  return std::exchange(messages().list, {});
}

}  // namespace pumice::gpu
